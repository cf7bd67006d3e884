// A kernel interface, as it is now.
#pragma once

#include "emulator/daemon/netdev/ip_layer.hpp"
#include "emulator/daemon/netdev/netlink.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::netdev {

class Interface {
 public:
  /// Throws with the cause and the remedy if there is no such Ethernet interface, or no right to use it.
  explicit Interface(const std::string& name);

  int index() const { return index_; }
  const netdev::LinkState& state() const { return state_; }
  const NetlinkQueries& queries() const { return queries_; }

  /// Readable when `read_news` has something to do.
  const os::UniqueFd& news_descriptor() const { return news_descriptor_; }
  void read_news();
  void set_listener(netdev::IpLayer::Listener& listener) { listener_ = &listener; }

 private:
  int index_;
  /// Before the first question, so that no change falls in between.
  NetlinkNews news_;
  os::UniqueFd news_descriptor_;
  NetlinkQueries queries_;
  netdev::LinkState state_;
  bool is_deleted_ = false;
  netdev::IpLayer::Listener* listener_ = nullptr;
};

}  // namespace rocemu::netdev
