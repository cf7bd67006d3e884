// Whether an idle engine should keep polling, or sleep.
#pragma once

#include <algorithm>
#include <utility>

#include "emulator/os/yield_backoff.hpp"
#include "wire/time.hpp"

namespace rocemu::daemon {

/// Polling saves a wake-up. It is always right among clients that wait in `ibv_poll_cq` or for events, if the
/// engine gives way as they do. But a thread that spins on memory keeps the core for a whole time slice once
/// it is given it, and only a wake-up gets the engine in before that. Near one of those the engine polls
/// without giving way, which pays only if it has a core to itself. It cannot see that, so it tries: after
/// each failure it sleeps at once for twice as many idle spells.
class PollingPolicy {
 public:
  /// Call on each idle turn. `is_memory_awaited` is asked on the first of a spell.
  template <typename Ask>
  bool keep_polling(Time now, Ask is_memory_awaited) {
    if (deadline_ == kNever) {
      if (!std::exchange(has_worked_, false)) return false;
      const bool gives_way = !is_memory_awaited() && now >= wary_until_;
      if (std::exchange(gives_way_, gives_way) != gives_way) os::set_short_time_slice(!gives_way);
      if (!gives_way_ && spells_to_skip_ > 0) {
        --spells_to_skip_;
        return false;
      }
      deadline_ = now + (gives_way_ ? kCourteousPatience : kPatience);
    }
    if (now >= deadline_) return give_up();
    const Time away = gives_way_ ? backoff_.give_way() : Time{};
    if (away > kLongestFairWait) wary_until_ = now + std::min(away * kWaryFactor, kLongestWariness);
    return true;
  }

  /// Call on each turn that found work.
  void note_work() {
    has_worked_ = true;
    if (std::exchange(deadline_, kNever) != kNever && !gives_way_) penalty_ /= 2;
  }

 private:
  static constexpr Time kPatience = std::chrono::microseconds{20};
  static constexpr Time kCourteousPatience = std::chrono::microseconds{100};
  static constexpr unsigned kMaxPenalty = 256;
  /// After a longer one it stops giving way, for so long that such waits take a small share of the time.
  static constexpr Time kLongestFairWait = std::chrono::microseconds{700};
  static constexpr int kWaryFactor = 30;
  static constexpr Time kLongestWariness = std::chrono::milliseconds{200};

  bool give_up() {
    deadline_ = kNever;
    if (!gives_way_) spells_to_skip_ = std::exchange(penalty_, std::clamp(2 * penalty_, 1U, kMaxPenalty));
    return false;
  }

  os::YieldBackoff backoff_;
  /// Of the present spell of polling, if there is one.
  Time deadline_ = kNever;
  bool has_worked_ = false;
  bool gives_way_ = true;
  Time wary_until_{};
  unsigned spells_to_skip_ = 0;
  unsigned penalty_ = 0;
};

}  // namespace rocemu::daemon
