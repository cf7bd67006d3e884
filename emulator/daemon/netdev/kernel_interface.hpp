// Follows the state of one of the kernel's network interfaces.
#pragma once

#include "emulator/daemon/netdev/ip_layer.hpp"
#include "emulator/daemon/netdev/netlink.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::netdev {

class KernelInterface {
 public:
  /// Throws with the cause and the remedy if there is no such Ethernet interface, or no right to use it.
  explicit KernelInterface(const std::string& name);

  int index() const { return index_; }
  const netdev::LinkState& state() const { return state_; }
  const NetlinkQueries& queries() const { return queries_; }

  /// Readable when `read_changes` has something to do.
  const os::UniqueFd& change_descriptor() const { return change_descriptor_; }
  void read_changes();
  void set_listener(netdev::IpLayer::Listener& listener) { listener_ = &listener; }

 private:
  int index_;
  /// This subscribes before the first query, so that no change is missed in between.
  NetlinkMonitor monitor_;
  os::UniqueFd change_descriptor_;
  NetlinkQueries queries_;
  netdev::LinkState state_;
  bool is_deleted_ = false;
  netdev::IpLayer::Listener* listener_ = nullptr;
};

}  // namespace rocemu::netdev
