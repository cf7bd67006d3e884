// Polling on a core that others may need.
#pragma once

#include <chrono>

namespace rocemu::os {

/// A thread that shares its core must yield at once, since it may be waiting for the very thread that it
/// keeps out. One that is alone only loses by yielding, for a call that can take a microsecond. The time that
/// a yield takes tells which is the case.
class YieldBackoff {
 public:
  using Duration = std::chrono::nanoseconds;

  /// After each poll in vain. Returns how long it has yielded for.
  Duration give_way();
  bool shares_core() const { return quick_yields_ < kQuickYieldsWhenAlone; }

 private:
  /// A few can be quick although others are waiting, when those have lately had more than their share.
  static constexpr unsigned kQuickYieldsWhenAlone = 8;

  unsigned quick_yields_ = 0;
  std::chrono::steady_clock::time_point next_yield_{};
};

/// A thread with a short time slice is let in ahead of one that spins on the same core. But among threads
/// that yield, it has to yield many times for each of theirs. This needs no privilege; kernels before 6.12
/// ignore it.
void set_short_time_slice(bool is_short);

}  // namespace rocemu::os
