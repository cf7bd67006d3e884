// Accepts connections on the control socket, and keeps each until its client's last object is freed.
#pragma once

#include <deque>
#include <list>

#include "emulator/daemon/control/control_connection.hpp"  // IWYU pragma: keep
#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/device_set.hpp"

namespace rocemu::daemon {

class ControlServer {
 public:
  struct Settings {
    std::string socket_path;
    /// The members of this group may use the socket too.
    std::optional<gid_t> group;
    bool maps_private = false;
    /// Without helper threads, calls that can block run on the engine's thread.
    bool has_helper_threads = true;
    /// A process that shows this key may use an abstract socket, whatever its user.
    abi::AccessKey key{};
  };

  ControlServer(const Settings& settings, DeviceSet& devices, std::shared_ptr<Cluster> cluster,
                LiveCapture& capture, Poller& poller, std::function<std::uint32_t()> random);
  ControlServer(const ControlServer&) = delete;
  ControlServer& operator=(const ControlServer&) = delete;
  ~ControlServer();

  template <typename Visit>
  void for_each_client_context(Visit visit) const {
    for (const auto& [number, connection] : connections_) {
      if (ClientContext* client_context = connection.client_context()) visit(*client_context);
    }
  }

  rdmacm::Manager& cm() { return cm_; }
  /// Sets how reports read the devices' time.
  void set_clock(std::function<Time()> clock) { services_.clock = std::move(clock); }
  /// True while a request waits for the engine to execute the WQEs that were posted before it.
  bool has_deferred_requests() const;
  bool has_devices_to_add() const { return !additions_.empty(); }
  /// No device may be in a turn, and the caller must look at the adapters again afterwards.
  void add_devices();
  void end_all();
  /// Does a bounded part of the work that is too long for one turn: reports, and freeing what departed
  /// clients have left. True if there was any.
  bool clean_up();

 private:
  struct Addition {
    DeviceSpec spec;
    std::function<void(std::exception_ptr)> then;
  };

  void accept(Listener& listener);
  void add(const DeviceSpec& spec);
  void require_room(const ClientIdentity& client, std::size_t held_by_connection) const;
  void remove(device::Device& device);
  IncrementalTask notify_ids_of_removal(const device::Device& device);
  bool examine_departed();
  bool free_leftovers();
  bool advance_a_task();

  DeviceSet& devices_;
  BlockingCalls blocking_calls_;
  Listener listener_;
  std::list<Listener> listeners_on_nodes_;
  Monitor monitor_;
  rdmacm::Manager cm_;
  CallRules call_rules_;
  MappingBudget mappings_ = MappingBudget::for_daemon();
  ControlServices services_;
  ControlConnections connections_;
  std::uint64_t connections_made_ = 0;
  /// Unfinished reports and the like. One of them advances on each turn, round robin.
  std::deque<IncrementalTask> tasks_;
  std::vector<Addition> additions_;
  std::list<Poller::Watch> watches_;
};

}  // namespace rocemu::daemon
