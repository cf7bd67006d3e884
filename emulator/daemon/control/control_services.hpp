// What the handlers of control requests need from the rest of the daemon.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "emulator/core/rdmacm/manager.hpp"
#include "emulator/daemon/cluster/cluster.hpp"
#include "emulator/daemon/control/call_rules.hpp"
#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/dma/mapped_memory.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/blocking_calls.hpp"
#include "emulator/daemon/engine/incremental_task.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/monitor/live_capture.hpp"
#include "emulator/daemon/monitor/monitor.hpp"

namespace rocemu::daemon {

class ControlConnection;
/// The keys only grow, so a report can go on from a key whose connection has been freed.
using ControlConnections = std::map<std::uint64_t, ControlConnection>;

struct ControlServices {
  Adapters& adapters;
  /// A helper thread may still be using it when the daemon ends.
  std::shared_ptr<Cluster> cluster;
  const ControlConnections& connections;
  const std::string& socket_path;
  Poller& poller;
  BlockingCalls& blocking_calls;
  rdmacm::Manager& cm;
  fabric::RuleSet& rules;
  const CallRules& call_rules;
  LiveCapture& capture;
  Monitor& monitor;
  MappingBudget& mappings;
  bool maps_private;
  abi::AccessKey key;
  /// Reads the devices' time.
  std::function<Time()> clock;
  /// Has the engine run the task between its turns.
  std::function<void(IncrementalTask)> schedule;
  std::function<void(device::Device&)> remove;
  /// Has the engine add a device between its turns, and then call the function with any failure.
  std::function<void(DeviceSpec, std::function<void(std::exception_ptr)>)> add;
  /// Whether a process of this user may use the daemon.
  std::function<bool(uid_t)> admits;
  /// Throws EMFILE if the process has reached its quota of descriptors. The second argument is how many the
  /// asking connection holds.
  std::function<void(const ClientIdentity&, std::size_t)> require_room;
};

}  // namespace rocemu::daemon
