// Questions to the kernel about one interface, and its news. None needs a privilege.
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
  /// The kernel has heard from it lately, or has been told it by hand.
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

  /// Nothing unless the interface exists and is Ethernet.
  std::optional<netdev::LinkState> link() const;
  /// Those that are ready for use.
  std::vector<wire::IpAddress> addresses() const;
  /// Through this interface, even where another has a better route. The source may be zero.
  std::optional<wire::IpAddress> next_hop(const wire::IpAddress& destination,
                                          const wire::IpAddress& source) const;
  bool has_best_route_to(const wire::IpAddress& destination) const;
  std::optional<Neighbour> neighbour(const wire::IpAddress& address) const;

 private:
  int index_;
  NetlinkSocket socket_;
};

class NetlinkNews {
 public:
  explicit NetlinkNews(int interface_index);

  /// Readable while there is news.
  int descriptor() const;
  /// True if the link, its addresses, its routes or the routing rules may have changed.
  bool read(const std::function<void(const Neighbour&)>& on_neighbour);

 private:
  int index_;
  NetlinkSocket socket_;
};

}  // namespace rocemu::netdev
