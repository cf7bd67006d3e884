// The frames with which any IP host finds its neighbours and answers pings: ARP, ICMP and ICMPv6.
#pragma once

#include <vector>

#include "wire/route.hpp"

namespace rocemu::wire {

inline constexpr IpAddress kAllNodes = IpAddress::from_halves(0xFF02'0000'0000'0000, 1);

inline constexpr MacAddress kBroadcastMac = MacAddress::from_number(0xFFFF'FFFF'FFFF);

/// The route's addresses are the sender's and the target's.
struct Arp {
  Route route{};
  bool is_request = false;
};

struct Icmp {
  static constexpr std::uint8_t kEchoReplyV4 = 0;
  static constexpr std::uint8_t kEchoRequestV4 = 8;
  static constexpr std::uint8_t kEchoRequestV6 = 128;
  static constexpr std::uint8_t kEchoReplyV6 = 129;
  static constexpr std::uint8_t kNeighbourSolicitation = 135;
  static constexpr std::uint8_t kNeighbourAdvertisement = 136;

  Route route{};
  std::uint8_t type = 0;
  /// What follows the checksum. The code is always zero.
  Bytes body{};
};

/// The body of a neighbour solicitation or advertisement.
struct NeighbourMessage {
  /// Routers lower the hop limit, so this value proves that a message comes from the local link.
  static constexpr std::uint8_t kHopLimit = 255;

  IpAddress target{};
  /// The sender's MAC address.
  std::optional<MacAddress> mac{};
  bool is_solicited = false;
};

// Each parser gives nothing for a frame that is of another kind, or malformed.
std::optional<Arp> parse_arp(Bytes frame);
std::optional<Icmp> parse_icmp(Bytes frame);
std::optional<NeighbourMessage> parse_neighbour_message(const Icmp& icmp);

std::vector<std::byte> build_frame(const Arp& arp);
std::vector<std::byte> build_frame(const Icmp& icmp);
std::vector<std::byte> build_frame(Route route, std::uint8_t type, const NeighbourMessage& message);

/// The multicast group at which solicitations for an address arrive.
IpAddress solicited_node_group(const IpAddress& address);

}  // namespace rocemu::wire
