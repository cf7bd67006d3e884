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
      if (!yields_ && !polling_.should_try()) return false;
      if (is_reply_due_ && backoff_.shares_core()) hold_.begin(now, kHold);
      deadline_ = now + (yields_ ? kPollTimeWhileYielding : kPollTime);
    }
    has_just_yielded_ = false;
    if (now >= deadline_) return give_up();
    if (yields_ && !hold_.goes_on(now)) yield(now);
    return true;
  }

  /// Call this after each turn that found work. `has_rung` tells whether a doorbell was part of that.
  void note_work(bool has_rung) {
    has_worked_ = true;
    if (std::exchange(deadline_, kNever) != kNever && !yields_) polling_.note_success();
    hold_.note_work();
    hold_.end();
    if (has_rung) is_reply_due_ = has_just_yielded_;
    has_just_yielded_ = false;
  }

 private:
  static constexpr Time kPollTime = std::chrono::microseconds{20};
  static constexpr Time kPollTimeWhileYielding = std::chrono::microseconds{100};
  static constexpr Time kHold = std::chrono::microseconds{4};

  void yield(Time now) {
    const Time taken = backoff_.give_way();
    has_just_yielded_ = taken > Time{};
    no_yield_until_ = std::max(no_yield_until_, now + os::pause_after_yield(taken));
  }
  bool give_up() {
    deadline_ = kNever;
    if (!yields_) polling_.note_failure();
    return false;
  }

  os::YieldBackoff backoff_;
  /// The end of the present period of polling, if there is one.
  Time deadline_ = kNever;
  bool has_worked_ = false;
  bool yields_ = true;
  Time no_yield_until_{};
  os::TrialBackoff polling_;
  /// A doorbell that rang during a yield is from a program on the engine's core. So its peer is likely on
  /// another, and can reply without a yield.
  os::CoreHold hold_;
  bool has_just_yielded_ = false;
  bool is_reply_due_ = false;
};

}  // namespace rocemu::daemon
