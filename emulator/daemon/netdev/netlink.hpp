// Netlink queries about one interface, and notifications of its changes. Neither needs a privilege.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "emulator/daemon/netdev/link.hpp"

struct nl_sock;

namespace rocemu::netdev {

struct Neighbour {
  wire::IpAddress address;
  wire::MacAddress mac;
  /// The kernel has heard from the neighbour lately, or has a static entry for it.
  bool is_confirmed = false;
};

struct FreeSocket {
  void operator()(nl_sock* socket) const;
};
using NetlinkSocket = std::unique_ptr<nl_sock, FreeSocket>;

/// An interface that has been deleted is down, and has no addresses, routes or neighbours.
class NetlinkQueries {
 public:
  explicit NetlinkQueries(int interface_index);

  /// Returns nothing unless the interface exists and is Ethernet.
  std::optional<netdev::LinkState> link() const;
  /// The interface's addresses that are ready for use.
  std::vector<wire::IpAddress> addresses() const;
  /// The next hop through this interface, even if another has a better route. The source may be zero.
  std::optional<wire::IpAddress> next_hop(const wire::IpAddress& destination,
                                          const wire::IpAddress& source) const;
  bool has_best_route_to(const wire::IpAddress& destination) const;
  std::optional<Neighbour> neighbour(const wire::IpAddress& address) const;

 private:
  int index_;
  NetlinkSocket socket_;
};

class NetlinkMonitor {
 public:
  explicit NetlinkMonitor(int interface_index);

  /// Readable while a notification is waiting.
  int descriptor() const;
  /// Returns true if the link, its addresses, its routes or the routing rules may have changed.
  bool read(const std::function<void(const Neighbour&)>& on_neighbour);

 private:
  int index_;
  NetlinkSocket socket_;
};

}  // namespace rocemu::netdev
