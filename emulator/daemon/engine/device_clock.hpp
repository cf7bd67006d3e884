// The time that a daemon gives its devices.
#pragma once

#include <atomic>
#include <chrono>

#include "emulator/fabric/port_pipeline.hpp"
#include "wire/time.hpp"

namespace rocemu::daemon {

/// The monotonic clock, less the time for which a slow capture has stalled the switch. No answer can arrive
/// during a stall, so timers that ran on would take it for a loss. All threads share one clock.
class DeviceClock {
 public:
  struct Reading {
    Time monotonic{};
    Time devices{};
    bool is_stopped = false;
  };

  /// Any port will do, since the switch stalls as a whole.
  explicit DeviceClock(const fabric::PortPipeline& port) : port_{port} {}

  /// The caller must be in a turn, or have paused the workers, so that the capture cannot end meanwhile.
  Reading read() {
    Time state = state_.load();
    const bool was_stopped = state < Time{};
    const Time monotonic = std::chrono::steady_clock::now().time_since_epoch();
    const Reading now{.monotonic = monotonic,
                      .devices = was_stopped ? -state : monotonic - state,
                      .is_stopped = port_.is_stalled()};
    // If this fails, another thread has seen the change first.
    if (now.is_stopped != was_stopped)
      state_.compare_exchange_strong(state, now.is_stopped ? -now.devices : monotonic - now.devices);
    return now;
  }

 private:
  const fabric::PortPipeline& port_;
  /// While the clock runs, its lag behind the monotonic clock. While it stands still, its time, negated. One
  /// word holds both, so that reading takes no lock.
  std::atomic<Time> state_{};
};

}  // namespace rocemu::daemon
