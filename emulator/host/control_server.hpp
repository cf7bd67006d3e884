// The daemon's clients, from their connection until their last object is freed.
#pragma once

#include <list>

#include "emulator/host/connection.hpp"
#include "emulator/host/listener.hpp"

namespace rocemu::host {

class ControlServer {
 public:
  struct Settings {
    std::string socket_path;
    std::optional<gid_t> group;
    bool maps_private = false;
  };

  ControlServer(const Settings& settings, Adapters& adapters, faults::RuleSet& rules, LiveCapture& capture,
                Poller& poller, std::function<std::uint32_t()> random);

  template <typename Visit>
  void for_each_attachment(Visit visit) const {
    for (const Connection& connection : connections_) {
      if (Attachment* attachment = connection.attachment()) visit(*attachment);
    }
  }

  rdmacm::Service& cm() { return cm_; }
  /// Gives the devices' time, for reports.
  void set_clock(std::function<Time()> clock) { clock_ = std::move(clock); }
  /// False while the devices share more than `device::Gate` covers, or there is something to clean up.
  bool lets_devices_run_apart() const;
  void end_all();
  /// Frees a bounded part of what departed clients left. True if there was any.
  bool clean_up();

 private:
  void accept();
  void require_room(pid_t process, std::size_t held_by_asker) const;
  void remove(device::Device& device);

  Listener listener_;
  std::function<Time()> clock_;
  Monitor monitor_;
  rdmacm::Service cm_;
  MappingBudget mappings_ = MappingBudget::for_daemon();
  Services services_;
  std::list<Connection> connections_;
  Poller::Watch watch_;
};

}  // namespace rocemu::host
