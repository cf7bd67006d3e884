// Decides how often a polling thread yields its core.
#pragma once

#include <chrono>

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

/// The scheduler runs a thread with a short time slice ahead of one that spins on the same core. But among
/// threads that all yield, it must yield many times for each yield of theirs. This needs no privilege, and
/// kernels before 6.12 ignore it.
void set_short_time_slice(bool is_short);

}  // namespace rocemu::os
