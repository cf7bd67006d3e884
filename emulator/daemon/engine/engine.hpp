// The loop that drives every device.
#pragma once

#include "emulator/daemon/engine/polling_policy.hpp"
#include "emulator/daemon/engine/worker_pool.hpp"

namespace rocemu::daemon {

class Engine {
 public:
  struct Settings : WorkerPool::Settings {
    bool has_threads = false;
  };

  Engine(Adapters& adapters, ControlServer& server, Poller& poller, const Settings& settings);

  /// Returns after one of the poller's handlers has called `stop`.
  void run();
  void stop() { stopping_ = true; }
  /// One bounded step of the control server and of every device. True if there was anything to do.
  bool turn(Time now);

 private:
  /// Ends the engine's sleep when a frame comes.
  struct PortWatch {
    PortWatch(Poller& poller, const device::Device& device, const netdev::Port& link);

    std::uint32_t events() const { return is_level ? EPOLLIN : EPOLLIN | EPOLLET; }

    os::UniqueFd descriptor;
    bool is_level;
    Poller::Watch watch;
  };

  /// The monotonic clock, less the time for which the network has been held.
  Time read_clock();
  void leave_work_to(WorkerPool& worker_pool);
  void sleep();
  void take_leave();
  void set_alarm(Time when);

  ControlServer& server_;
  Poller& poller_;
  DataPath data_path_{server_};
  bool polls_purely_;
  PollingPolicy policy_;
  os::UniqueFd alarm_;
  Time alarm_time_ = kNever;
  Poller::Watch alarm_watch_;
  std::list<PortWatch> port_watches_;
  Time last_reading_{};
  Time time_held_{};
  bool is_held_ = false;
  bool stopping_ = false;
  std::optional<WorkerPool> worker_pool_;
};

}  // namespace rocemu::daemon
