// A whole daemon: its devices, its control socket, and the engine that drives both.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/daemon/control/control_server.hpp"
#include "emulator/daemon/device_set.hpp"
#include "emulator/daemon/engine/engine.hpp"
#include "emulator/os/random.hpp"
#include "emulator/os/signal_queue.hpp"

namespace rocemu::daemon {

class Daemon {
 public:
  struct Settings {
    ControlServer::Settings control;
    DeviceSet::Settings devices;
    Engine::Settings engine;
    /// Whether each node of the devices gets namespaces of its own.
    bool has_cluster = false;
    /// A pcap file that gets every frame from the start.
    std::optional<std::string> capture;
    /// These signals make `run` return. They stay blocked after the daemon is destroyed.
    std::vector<int> stop_signals;
    RandomSource random = os::random_word;
  };

  /// Sets the limits, the allocator and the signals of a process that does nothing but run a daemon. Call it
  /// before the process has threads.
  static void prepare_process();

  /// Clients can connect once this returns. Throws with the cause and the remedy.
  Daemon(const Settings& settings, std::unique_ptr<PortProvider> ports);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  /// Makes `run` return once the descriptor is readable or hung up. The descriptor must outlive the daemon.
  void stop_on(const os::UniqueFd& descriptor);
  /// Serves clients until a stop signal or a `stop_on` descriptor ends it.
  void run() { engine_.run(); }
  /// The alternative to `run` for a caller that keeps the time itself: serves the requests that are waiting,
  /// and gives every device one turn. It never sleeps.
  void step(Time now);

 private:
  /// The capture that the settings ask for, started only if no other daemon has the socket.
  struct InitialCapture : LiveCapture {
    explicit InitialCapture(const Settings& settings);
  };

  // The order matters. The cluster forks, so it comes before any thread. Opening a capture's pipe waits for
  // its reader, and a signal must be able to end that wait, so the signals are blocked after it. Ports may
  // start threads, which must inherit that mask.
  std::shared_ptr<Cluster> cluster_;
  InitialCapture capture_;
  os::SignalQueue stop_signals_;
  Poller poller_;
  DeviceSet devices_;
  ControlServer server_;
  Engine engine_;
  std::list<Poller::Watch> stop_watches_;
};

}  // namespace rocemu::daemon
