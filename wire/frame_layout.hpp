// Where the headers of any Ethernet frame lie, for flow steering and the offloads of raw packet QPs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "wire/route.hpp"

namespace rocemu::wire {

inline constexpr std::uint8_t kIpProtocolTcp = 6;
inline constexpr std::size_t kTcpHeaderSize = 20;

/// Like a NIC's parser, this goes as far as the headers fit the frame, and checks no length field and no
/// checksum. It borrows the frame and must not outlive it.
struct FrameLayout {
  /// Nothing for a frame that is shorter than an Ethernet header.
  static std::optional<FrameLayout> parse(Bytes frame);

  MacAddress destination_mac() const { return MacAddress::from_bytes(frame); }
  MacAddress source_mac() const { return MacAddress::from_bytes(frame.subspan(MacAddress::kSize)); }

  // These need `is_ip`.
  bool is_ipv4() const { return ether_type == kEtherTypeIpv4; }
  /// With its options or extension headers.
  Bytes ip_header() const { return frame.first(transport_offset).subspan(network_offset); }
  std::uint8_t traffic_class() const {
    return static_cast<std::uint8_t>(Reader{ip_header()}.read<std::uint16_t>() >> (is_ipv4() ? 0U : 4U));
  }
  /// The source address and then the destination address.
  Bytes addresses() const {
    return ip_header()
        .first(is_ipv4() ? kIpv4HeaderSize : kIpv6HeaderSize)
        .last(2 * (is_ipv4() ? IpAddress::kV4Size : IpAddress::kSize));
  }
  Bytes source() const { return addresses().first(addresses().size() / 2); }
  Bytes destination() const { return addresses().last(addresses().size() / 2); }

  // These need `has_ports`.
  bool is_tcp() const { return protocol == kIpProtocolTcp; }
  std::uint16_t source_port() const { return Reader{frame.subspan(transport_offset)}.read<std::uint16_t>(); }
  std::uint16_t destination_port() const {
    return Reader{frame.subspan(transport_offset + 2)}.read<std::uint16_t>();
  }

  bool is_roce() const { return has_ports && !is_tcp() && destination_port() == kRoceUdpPort; }
  /// The innermost protocol that is known: "ETH", "IP", "TCP" or "UDP".
  std::string_view name() const;

  Bytes frame;
  /// The 16 bits of an 802.1Q tag that follows the MAC addresses.
  std::optional<std::uint16_t> vlan_tag{};
  /// The EtherType after the last VLAN tag.
  std::uint16_t ether_type = 0;
  std::size_t network_offset = 0;
  /// The frame holds a whole IPv4 or IPv6 header.
  bool is_ip = false;
  std::uint8_t protocol = 0;
  /// The same as `network_offset` unless `is_ip`.
  std::size_t transport_offset = 0;
  /// The frame holds the fixed part of a TCP or UDP header, and is no fragment.
  bool has_ports = false;
};

/// The frame's addresses and length.
std::string describe(const FrameLayout& layout);

}  // namespace rocemu::wire
