// The source of a wire's addresses, routes and neighbours, which is either the kernel or the daemon itself.
#pragma once

#include <optional>
#include <vector>

#include "emulator/daemon/netdev/link.hpp"

namespace rocemu::netdev {

class IpLayer {
 public:
  /// The layer may call its listener from within any of its own methods.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_neighbour(const wire::IpAddress& address, const wire::MacAddress& mac) = 0;
    /// The link, the addresses or the routes have changed.
    virtual void on_change() = 0;
    virtual void send(std::vector<std::byte> frame) = 0;
  };

  virtual ~IpLayer() = default;

  virtual void attach(Listener& listener) = 0;
  /// Tells the layer the link's state, at first and after each change.
  virtual void follow(const LinkState& /*link*/) {}
  virtual std::vector<wire::IpAddress> addresses() = 0;
  /// Returns the destination itself or a router, or nothing if no route leads there through this link. The
  /// source may select the routing table, and is zero if none has been chosen yet.
  virtual std::optional<wire::IpAddress> next_hop(const wire::IpAddress& destination,
                                                  const wire::IpAddress& source) = 0;
  /// Whether the host would choose this link over its others.
  virtual bool is_preferred_for(const wire::IpAddress& /*destination*/) { return true; }
  /// Asks once for a neighbour's MAC address, on behalf of that source. Any answer goes to the listener.
  virtual void solicit(const wire::IpAddress& neighbour, const wire::IpAddress& source) = 0;
  /// Names another interface that answers ARP for this link's addresses. Peers may then send to the wrong
  /// one.
  virtual std::optional<std::string> competing_arp_interface() { return std::nullopt; }
  /// Returns true if the frame was for this layer, as an ARP request is.
  virtual bool consume(Bytes /*frame*/) { return false; }
  /// Throws if the group cannot be joined.
  virtual void set_membership(const wire::IpAddress& /*group*/, bool /*is_member*/) {}
};

}  // namespace rocemu::netdev
