// A minimal IP host, for a port that has no kernel behind it: ARP, neighbour discovery and ping.
#pragma once

#include <utility>

#include "emulator/daemon/netdev/ip_layer.hpp"
#include "wire/host_frames.hpp"

namespace rocemu::netdev {

class OwnStack final : public IpLayer {
 public:
  struct Settings {
    std::vector<wire::IpPrefix> addresses;
    /// At most one for each IP version.
    std::vector<wire::IpAddress> gateways;
    std::optional<wire::VlanTag> vlan;
  };

  explicit OwnStack(Settings settings) : settings_{std::move(settings)} {}

  void attach(Listener& listener) override { listener_ = &listener; }
  void follow(const LinkState& link) override;
  /// The list includes a link-local address if the port has any IPv6 address.
  std::vector<wire::IpAddress> addresses() override;
  std::optional<wire::IpAddress> next_hop(const wire::IpAddress& destination,
                                          const wire::IpAddress& source) override;
  void solicit(const wire::IpAddress& neighbour, const wire::IpAddress& source) override;
  bool consume(Bytes frame) override;

 private:
  void handle(const wire::Arp& arp);
  void handle(const wire::Icmp& icmp, const wire::NeighbourMessage& message);
  bool answer_ping(const wire::Icmp& request);
  void announce(const wire::IpAddress& address);

  bool has(const wire::IpAddress& address) const;
  bool is_for_this_link(const wire::Route& route) const;
  wire::Route route_between(const wire::IpAddress& source, const wire::IpAddress& destination,
                            const wire::MacAddress& mac) const;

  Settings settings_;
  std::vector<wire::IpPrefix> prefixes_;
  LinkState link_;
  Listener* listener_ = nullptr;
};

}  // namespace rocemu::netdev
