// Decides how often a polling thread yields its core.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace rocemu::os {

/// A thread that shares its core must yield at once, since it may be waiting for the very thread that it
/// keeps from running. A thread that has the core to itself only loses time by yielding, up to a microsecond
/// for each call. The time that a yield takes shows which is the case.
class YieldBackoff {
 public:
  using Duration = std::chrono::nanoseconds;

  /// Call this after each empty poll. It returns how long the thread has yielded for.
  Duration give_way();
  bool shares_core() const { return quick_yields_ < kQuickYieldsWhenAlone; }

 private:
  /// A few yields can be quick although other threads are runnable, if those have lately had more than their
  /// share of the core.
  static constexpr unsigned kQuickYieldsWhenAlone = 8;

  unsigned quick_yields_ = 0;
  std::chrono::steady_clock::time_point next_yield_{};
};

/// Decides whether to try something that costs time if it fails. After each failure in a row, it skips twice
/// as many occasions as before.
class TrialBackoff {
 public:
  /// Call this once for each occasion.
  bool should_try() {
    if (to_skip_ == 0) return true;
    --to_skip_;
    return false;
  }
  void note_success() { penalty_ /= 2; }
  void note_failure() { to_skip_ = std::exchange(penalty_, std::clamp(2 * penalty_, 1U, kMostPenalty)); }

 private:
  static constexpr unsigned kMostPenalty = 256;

  unsigned to_skip_ = 0;
  unsigned penalty_ = 0;
};

/// A switch to another thread and back takes longer than the engine needs for a message. So a thread that
/// shares its core, and expects work from another core, polls for a moment before it yields.
class CoreHold {
 public:
  using Duration = YieldBackoff::Duration;

  /// Times are those of the monotonic clock.
  void begin(Duration now, Duration length) { until_ = trials_.should_try() ? now + length : Duration{}; }
  /// Call this in place of a yield. If it returns false, the thread should yield.
  bool goes_on(Duration now) {
    if (now >= until_ && has_held_) trials_.note_failure();
    return has_held_ = now < until_;
  }
  void note_work() {
    if (std::exchange(has_held_, false)) trials_.note_success();
  }
  void end() {
    until_ = {};
    has_held_ = false;
  }

 private:
  TrialBackoff trials_;
  Duration until_{};
  bool has_held_ = false;
};

/// For how long a thread should not yield again, after a yield that took `taken`. It is zero unless a busy
/// process has had the core for a time slice. Such waits then take only a small share of the thread's time.
YieldBackoff::Duration pause_after_yield(YieldBackoff::Duration taken);

/// The scheduler runs a thread with a short time slice ahead of one that spins on the same core. But among
/// threads that all yield, it must yield many times for each yield of theirs. This needs no privilege, and
/// kernels before 6.12 ignore it.
void set_short_time_slice(bool is_short);

}  // namespace rocemu::os
