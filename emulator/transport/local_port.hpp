// A device's place on the network, and the routes that lead from it.
#pragma once

#include <functional>
#include <vector>

#include "emulator/abi/work.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::transport {

/// What Linux takes from the routing table when a program leaves the hop limit at zero.
inline constexpr std::uint8_t kDefaultHopLimit = 64;

struct LocalPort {
  wire::MacAddress mac{};
  std::optional<wire::VlanTag> vlan{};
  std::vector<wire::IpAddress> gids{};
  /// The largest payload of one packet.
  std::uint32_t mtu = wire::kMaxMtu;
  /// The MAC address of the next hop towards an IP address, if there is one.
  std::function<std::optional<wire::MacAddress>(const wire::IpAddress&)> find_neighbour{};

  bool has_address(const wire::IpAddress& address) const { return index_of(address) < gids.size(); }
  /// The first GID that is this address.
  std::uint8_t index_of(const wire::IpAddress& address) const;
  /// The first GID of the same IP version.
  std::optional<wire::IpAddress> address_like(const wire::IpAddress& address) const;
  std::optional<wire::MacAddress> next_hop(const wire::IpAddress& destination) const {
    return destination.is_multicast() ? destination.group_mac() : find_neighbour(destination);
  }

  /// Throws a refusal that names the field at fault. The QP numbers only choose the UDP source port.
  wire::Route route_to(const abi::AddressVector& vector, wire::Qpn local, wire::Qpn remote) const;
};

}  // namespace rocemu::transport
