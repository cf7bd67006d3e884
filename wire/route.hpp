// The Ethernet, IP and UDP headers around a RoCEv2 packet.
#pragma once

#include <cstdint>
#include <optional>

#include "wire/address.hpp"
#include "wire/psn.hpp"

namespace rocemu::wire {

inline constexpr std::uint16_t kRoceUdpPort = 4791;
inline constexpr std::uint16_t kEtherTypeIpv4 = 0x0800;
inline constexpr std::uint16_t kEtherTypeIpv6 = 0x86DD;
inline constexpr std::uint16_t kEtherTypeVlan = 0x8100;
inline constexpr std::uint8_t kIpProtocolUdp = 17;
inline constexpr std::uint32_t kFlowLabelMask = 0xF'FFFF;

inline constexpr std::size_t kEthernetHeaderSize = 14;
inline constexpr std::size_t kVlanTagSize = 4;
inline constexpr std::size_t kIpv4HeaderSize = 20;
inline constexpr std::size_t kIpv6HeaderSize = 40;
inline constexpr std::size_t kUdpHeaderSize = 8;
/// The offset of the BTH in an IPv4 frame with no VLAN tag.
inline constexpr std::size_t kUsualBthOffset = kEthernetHeaderSize + kIpv4HeaderSize + kUdpHeaderSize;
/// InfiniBand's local and global route headers.
inline constexpr std::size_t kLrhSize = 8;
inline constexpr std::size_t kGrhSize = 40;

struct VlanTag {
  std::uint16_t id = 0;
  std::uint8_t priority = 0;

  static constexpr VlanTag from_bits(unsigned bits) {
    return {.id = static_cast<std::uint16_t>(bits & 0xFFFU),
            .priority = static_cast<std::uint8_t>(bits >> 13U)};
  }
  bool operator==(const VlanTag&) const = default;
};

/// A tag with id 0 only carries a priority.
constexpr std::uint16_t vlan_id(const std::optional<VlanTag>& tag) { return tag ? tag->id : 0; }

/// Whether frames can be sent to an address. `kResolving` means that ARP or neighbour discovery is under way.
enum class Reachability : std::uint8_t { kReachable, kResolving, kUnreachable };

/// The fields that stay the same for every packet of a flow. Both addresses are of one IP version.
struct Route {
  MacAddress source_mac{};
  MacAddress destination_mac{};
  std::optional<VlanTag> vlan{};
  IpAddress source{};
  IpAddress destination{};
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  /// Only IPv6 carries the flow label.
  std::uint32_t flow_label = 0;
  std::uint16_t source_port = 0;
  bool operator==(const Route&) const = default;
};

/// The flow label that Linux gives a pair of QPs that chose none. Both directions get the same.
constexpr std::uint32_t default_flow_label(Qpn local, Qpn remote) {
  std::uint64_t mixed = std::uint64_t{raw(local)} * raw(remote);
  mixed ^= mixed >> 20U;
  mixed ^= mixed >> 40U;
  return mixed & kFlowLabelMask;
}

/// Switches spread flows by UDP source port, so it is folded from the flow label.
constexpr std::uint16_t source_port_for(std::uint32_t flow_label) {
  return static_cast<std::uint16_t>(0xC000U | ((flow_label & 0x3FFFU) ^ (flow_label >> 14U)));
}

/// The checksum of IP and ICMP. It is zero for bytes that hold their correct checksum. `sum` is the partial
/// sum of any bytes before them.
inline std::uint16_t internet_checksum(Bytes bytes, std::uint32_t sum = 0) {
  Reader in{bytes};
  while (in.rest().size() >= 2) sum += in.read<std::uint16_t>();
  if (!in.rest().empty()) sum += in.read<unsigned, 1>() << 8U;
  sum = (sum & 0xFFFFU) + (sum >> 16U);
  return static_cast<std::uint16_t>(~(sum + (sum >> 16U)));
}

}  // namespace rocemu::wire
