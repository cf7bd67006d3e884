// A port's place on the network: its addresses, its MTU and P_Keys, and how it finds its neighbours.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "emulator/abi/link_speed.hpp"
#include "emulator/core/transport/tuning.hpp"
#include "wire/address.hpp"
#include "wire/route.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::transport {

struct PortSettings {
  wire::MacAddress mac{};
  std::optional<wire::VlanTag> vlan{};
  /// The GID table. A slot that is not in use is zero.
  std::vector<wire::IpAddress> gids{};
  /// The active MTU, which is the largest payload of one packet.
  std::uint32_t mtu = wire::kMaxMtu;
  /// The largest IP packet that the link takes, if the port is on a wire.
  std::uint32_t link_mtu = 0;
  bool is_up = true;
  /// The kernel interface whose addresses the port has, if any.
  std::string interface{};
  /// The emulated host that the device belongs to, if any.
  std::string node{};
  /// The speed that the port reports. It limits nothing.
  std::uint16_t gbps = abi::kDefaultGbps;
  /// Gives the MAC address of the next hop towards an IP address, if there is one.
  std::function<std::optional<wire::MacAddress>(const wire::IpAddress&)> find_neighbour{};
  /// Only a port on a wire has this. It starts ARP or neighbour discovery, and tells how far that has come.
  std::function<wire::Reachability(const wire::IpAddress& destination, const wire::IpAddress& source)>
      probe{};
  /// If the host has several interfaces, tells whether its route to an address leads through this port.
  std::function<bool(const wire::IpAddress&)> is_preferred_for{};
  /// Gives another interface of the host that answers ARP for this port's addresses, if there is one.
  std::function<std::optional<std::string>()> find_competing_arp_interface{};
  /// Has the link deliver all frames while the port has flow rules. It may throw to refuse that,
  /// but never when it is turned off.
  std::function<void(bool is_on)> set_promiscuous{};
  std::vector<std::uint16_t> pkeys{wire::kDefaultPkey, wire::kDefaultPkey & ~wire::kFullMemberBit};
  Tuning tuning{};
  // The device fills in these two when the port is added to it.
  std::string device_name{};
  std::uint8_t number = abi::kFirstPort;

  /// Such as "rocemu2 on node2", for messages.
  std::string device_on_node() const {
    return node.empty() || device_name.starts_with(node + '/') ? device_name : device_name + " on " + node;
  }
  bool is_on_wire() const { return probe != nullptr; }
  /// The most bytes that a raw frame may have after its Ethernet header and its VLAN tag.
  std::uint32_t ethernet_mtu() const;
  bool has_address(const wire::IpAddress& address) const {
    return index_of(address) < gids.size() && address != wire::IpAddress{};
  }
  /// The first index of the address in the GID table, or the table's size.
  std::uint8_t index_of(const wire::IpAddress& address) const;
  /// The best GID from which to send to `address`: one of the same IP version, then of the same scope, and
  /// then with the longest common prefix.
  std::optional<wire::IpAddress> address_like(const wire::IpAddress& address) const;
};

}  // namespace rocemu::transport
