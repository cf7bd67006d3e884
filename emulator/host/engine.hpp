// The loop that drives every device, on one thread.
#pragma once

#include "emulator/host/control_server.hpp"
#include "emulator/host/polling_policy.hpp"

namespace rocemu::host {

class Engine {
 public:
  Engine(Adapters& adapters, ControlServer& server, Poller& poller);

  /// Returns after one of the poller's handlers has called `stop`.
  void run();
  void stop() { stopping_ = true; }

 private:
  /// Ends the engine's sleep when a frame comes.
  struct PortWatch {
    PortWatch(Poller& poller, const device::Device& device, const net::Port& link);

    os::UniqueFd descriptor;
    bool is_level;
    Poller::Watch watch;
  };

  /// The monotonic clock, less the time for which the network has been held.
  Time read_clock();
  /// One bounded step for every device. True if there was anything to do.
  bool turn(Time now);
  bool collect_doorbells();
  bool transmit(Time now);
  bool receive(Time now);
  bool expire_timers(Time up_to);
  bool is_memory_awaited();
  void sleep();
  void take_leave();
  void set_alarm(Time when);

  struct Path : Cable {
    device::Device& device;
  };

  struct Arrivals {
    std::uint64_t packets = 0;
    std::uint64_t writes = 0;
    std::uint64_t others = 0;
  };

  Adapters& adapters_;
  /// Those of all the adapters.
  std::vector<Path> paths_;
  ControlServer& server_;
  Poller& poller_;
  PollingPolicy policy_;
  Arrivals arrivals_;
  bool is_memory_awaited_ = false;
  os::UniqueFd alarm_;
  Time alarm_time_ = kNever;
  Poller::Watch alarm_watch_;
  std::list<PortWatch> port_watches_;
  Time last_control_check_{};
  Time last_reading_{};
  Time time_held_{};
  bool is_held_ = false;
  bool stopping_ = false;
};

}  // namespace rocemu::host
