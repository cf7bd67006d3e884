// Makes and looks up interfaces in one network namespace, which need not be that of the calling thread.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emulator/daemon/netdev/netlink.hpp"
#include "emulator/os/unique_fd.hpp"
#include "wire/address.hpp"

namespace rocemu::netdev {

/// A change that fails throws `std::system_error`.
class RouteSocket {
 public:
  /// A NETLINK_ROUTE socket in the calling thread's network namespace. It stays there when it is passed on.
  static os::UniqueFd open_here();

  explicit RouteSocket(os::UniqueFd socket = open_here());

  std::optional<int> index_of(const std::string& interface) const;
  std::vector<wire::IpAddress> addresses_of(int interface) const;

  // New interfaces are up.
  void add_bridge(const std::string& name) const;
  /// Makes a veth pair. One end joins the bridge, and the other appears in the calling process's namespace.
  void add_cable(const std::string& bridge, const std::string& end, const std::string& own_end) const;
  void set_up(const std::string& interface, bool is_up) const;
  void add_address(const std::string& interface, const wire::IpPrefix& prefix) const;
  /// Makes a subnet reachable without a gateway, unless it already has a route.
  void add_route(const std::string& interface, const wire::IpPrefix& subnet) const;

 private:
  NetlinkSocket socket_;
};

}  // namespace rocemu::netdev
