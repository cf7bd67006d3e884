// The daemon's main loop, which serves control requests and, without --threads, takes every device's turns.
#pragma once

#include <optional>

#include "emulator/daemon/control/control_server.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/data_path.hpp"
#include "emulator/daemon/engine/device_clock.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/engine/wake_sources.hpp"
#include "emulator/daemon/engine/worker_pool.hpp"
#include "emulator/daemon/port_provider.hpp"

namespace rocemu::daemon {

class Engine {
 public:
  struct Settings : WorkerPool::Settings {
    bool has_threads = false;
  };

  /// With a simulator, the engine has no threads, and takes its time from that.
  Engine(Adapters& adapters, ControlServer& server, Poller& poller, const Settings& settings,
         SimulatorPort* simulator);

  /// Returns after one of the poller's handlers has called `stop`, or the simulation has ended.
  void run();
  void stop() { stopping_ = true; }
  /// Takes one bounded step of background work, and one turn of every device. Returns true if there was
  /// anything to do. Call it only on an engine without threads, in place of `run`.
  bool turn(Time now);

 private:
  void run_alone(WakeSources& wake_sources);
  void run_in_steps(WakeSources& wake_sources);
  /// The time of the devices.
  Time device_time();
  /// Returns when the engine is to stop, or has devices to add.
  void run_beside(WorkerPool& workers);
  /// Returns how long the engine may sleep afterwards.
  Time take_control_step();
  void add_devices();
  void disconnect_all();

  Adapters& adapters_;
  ControlServer& server_;
  Poller& poller_;
  DataPath data_path_;
  DeviceClock clock_;
  SimulatorPort* simulator_;
  Settings settings_;
  bool stopping_ = false;
  /// The engine has exactly one of these two.
  std::optional<WakeSources> wake_sources_;
  std::optional<WorkerPool> workers_;
};

}  // namespace rocemu::daemon
