// Everything that must wake a thread which sleeps between the turns of its devices.
#pragma once

#include <cstdint>
#include <list>

#include "emulator/daemon/engine/data_path.hpp"
#include "emulator/daemon/engine/device_clock.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// Makes the thread's poller ready when a client rings a doorbell, a frame arrives from a wire, or a deadline
/// comes.
class WakeSources {
 public:
  WakeSources(const DataPath& data_path, Poller& poller);

  /// Call this after an idle turn, and before sleeping on the poller. `deadline` is one more time to wake at,
  /// on the devices' clock. Returns false if a doorbell has rung, so that the thread must not sleep.
  [[nodiscard]] bool arm(const DeviceClock::Reading& now, Time deadline = kNever);
  /// The same for a thread whose deadlines are not in real time.
  [[nodiscard]] bool arm_doorbells() const;
  /// Tells clients that they need not wake the thread. Call this after every `arm`.
  void disarm() const;

 private:
  struct PortWatch {
    PortWatch(Poller& poller, const device::Device& device, const netdev::FramePort& link);

    std::uint32_t events() const { return is_level ? EPOLLIN : EPOLLIN | EPOLLET; }

    os::UniqueFd descriptor;
    bool is_level;
    Poller::Watch watch;
  };

  void set_alarm(Time when);

  const DataPath& data_path_;
  os::UniqueFd alarm_;
  Time alarm_time_ = kNever;
  Poller::Watch alarm_watch_;
  std::list<PortWatch> port_watches_;
};

}  // namespace rocemu::daemon
