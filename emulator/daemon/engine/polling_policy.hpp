// Decides whether an idle engine or worker keeps polling, or sleeps.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "emulator/os/yield_backoff.hpp"
#include "wire/time.hpp"

namespace rocemu::daemon {

/// Polling saves a wake-up. It always pays among clients that wait in `ibv_poll_cq` or for events, as long as
/// the engine yields its core as they do.
///
/// A client that spins on its memory never yields, and keeps the core for a whole time slice. Only a thread
/// that wakes from sleep gets in sooner. Near such a client the engine polls without yielding, which pays
/// only if it has a core to itself. The engine cannot see whether it has, so it tries. Each time that polling
/// finds nothing, it goes straight to sleep for twice as many idle periods as before.
class PollingPolicy {
 public:
  /// Call this after each idle turn. `is_memory_awaited` is asked only at the start of an idle period.
  template <typename Ask>
  bool keep_polling(Time now, Ask is_memory_awaited) {
    if (deadline_ == kNever) {
      if (!std::exchange(has_worked_, false)) return false;
      const bool yields = !is_memory_awaited() && now >= no_yield_until_;
      if (std::exchange(yields_, yields) != yields) os::set_short_time_slice(!yields);
      if (!yields_ && periods_to_skip_ > 0) {
        --periods_to_skip_;
        return false;
      }
      deadline_ = now + (yields_ ? kPollTimeWhileYielding : kPollTime);
    }
    if (now >= deadline_) return give_up();
    const Time yielded_for = yields_ ? backoff_.give_way() : Time{};
    if (yielded_for > kLongestFairWait)
      no_yield_until_ = now + std::min(yielded_for * kNoYieldFactor, kLongestNoYield);
    return true;
  }

  /// Call this after each turn that found work.
  void note_work() {
    has_worked_ = true;
    if (std::exchange(deadline_, kNever) != kNever && !yields_) penalty_ /= 2;
  }

 private:
  static constexpr Time kPollTime = std::chrono::microseconds{20};
  static constexpr Time kPollTimeWhileYielding = std::chrono::microseconds{100};
  static constexpr unsigned kMaxPenalty = 256;
  /// After a yield that takes longer than this, the engine stops yielding for a multiple of that time. Such
  /// waits then take only a small share of its time.
  static constexpr Time kLongestFairWait = std::chrono::microseconds{700};
  static constexpr int kNoYieldFactor = 30;
  static constexpr Time kLongestNoYield = std::chrono::milliseconds{200};

  bool give_up() {
    deadline_ = kNever;
    if (!yields_) periods_to_skip_ = std::exchange(penalty_, std::clamp(2 * penalty_, 1U, kMaxPenalty));
    return false;
  }

  os::YieldBackoff backoff_;
  /// The end of the present period of polling, if there is one.
  Time deadline_ = kNever;
  bool has_worked_ = false;
  bool yields_ = true;
  Time no_yield_until_{};
  unsigned periods_to_skip_ = 0;
  unsigned penalty_ = 0;
};

}  // namespace rocemu::daemon
