// Reading and writing the Ethernet and IP headers. It is all inline, since every packet passes through here.
#pragma once

#include "wire/packet.hpp"

namespace rocemu::wire {

inline constexpr std::size_t kMinEthernetFrameSize = 60;
inline constexpr std::size_t kIpv4ChecksumOffset = 10;

inline std::size_t ethernet_size(const Route& route) {
  return kEthernetHeaderSize + (route.vlan ? kVlanTagSize : 0);
}
inline std::size_t ip_header_size(const Route& route) {
  return route.source.is_v4() ? kIpv4HeaderSize : kIpv6HeaderSize;
}

// Each parser consumes one layer from `in` and leaves exactly that layer's payload in it.

inline std::optional<ParseError> parse_ethernet(Reader& in, Route& route, std::uint16_t& ether_type) {
  if (in.rest().size() < kEthernetHeaderSize) return ParseError::kTruncated;
  route.destination_mac = MacAddress::from_bytes(in.take(MacAddress::kSize));
  route.source_mac = MacAddress::from_bytes(in.take(MacAddress::kSize));
  ether_type = in.read<std::uint16_t>();
  if (ether_type != kEtherTypeVlan) return std::nullopt;

  if (in.rest().size() < kVlanTagSize) return ParseError::kTruncated;
  route.vlan = VlanTag::from_bits(in.read<std::uint16_t>());
  ether_type = in.read<std::uint16_t>();
  return std::nullopt;
}

inline std::optional<ParseError> narrow_to_ip_payload(Reader& in, std::size_t payload_size) {
  if (in.rest().size() < payload_size) return ParseError::kTruncated;
  in = Reader{in.take(payload_size)};
  return std::nullopt;
}

inline std::optional<ParseError> parse_ipv4(Reader& in, std::uint8_t wanted, Route& route, Bytes& header) {
  constexpr std::uint8_t kVersion4WithoutOptions = 0x45;
  constexpr unsigned kMoreFragmentsAndOffset = 0x3FFF;

  if (in.rest().size() < kIpv4HeaderSize) return ParseError::kTruncated;
  header = in.rest().first(kIpv4HeaderSize);
  const auto version_and_length = in.read<std::uint8_t>();
  route.traffic_class = in.read<std::uint8_t>();
  const std::size_t total_size = in.read<std::uint16_t>();
  in.take(2);  // identification
  const auto fragment = in.read<unsigned, 2>();
  route.hop_limit = in.read<std::uint8_t>();
  const auto protocol = in.read<std::uint8_t>();
  in.take(2);  // checksum
  route.source = IpAddress::from_bytes(in.take(IpAddress::kV4Size));
  route.destination = IpAddress::from_bytes(in.take(IpAddress::kV4Size));

  if (protocol != wanted) return ParseError::kNotRoce;
  if (version_and_length != kVersion4WithoutOptions || total_size < kIpv4HeaderSize) {
    return ParseError::kBadIpHeader;
  }
  if (internet_checksum(header) != 0) return ParseError::kBadIpChecksum;
  if ((fragment & kMoreFragmentsAndOffset) != 0) return ParseError::kFragment;
  return narrow_to_ip_payload(in, total_size - kIpv4HeaderSize);
}

inline std::optional<ParseError> parse_ipv6(Reader& in, std::uint8_t wanted, Route& route, Bytes& header) {
  if (in.rest().size() < kIpv6HeaderSize) return ParseError::kTruncated;
  header = in.rest().first(kIpv6HeaderSize);
  const auto first_word = in.read<std::uint32_t>();
  route.traffic_class = static_cast<std::uint8_t>(first_word >> 20U);
  route.flow_label = first_word & kFlowLabelMask;
  const std::size_t payload_size = in.read<std::uint16_t>();
  const auto next_header = in.read<std::uint8_t>();
  route.hop_limit = in.read<std::uint8_t>();
  route.source = IpAddress::from_bytes(in.take(IpAddress::kSize));
  route.destination = IpAddress::from_bytes(in.take(IpAddress::kSize));

  if (next_header != wanted) return ParseError::kNotRoce;
  // An IPv4-mapped address here could pose as a peer that is reached over IPv4.
  if (first_word >> 28U != 6 || route.source.is_v4() || route.destination.is_v4()) {
    return ParseError::kBadIpHeader;
  }
  return narrow_to_ip_payload(in, payload_size);
}

/// Anything but an IP packet of the `wanted` protocol gives `kNotRoce`.
inline std::optional<ParseError> parse_ip(Reader& in, std::uint16_t ether_type, std::uint8_t wanted,
                                          Route& route, Bytes& header) {
  if (ether_type == kEtherTypeIpv4) return parse_ipv4(in, wanted, route, header);
  if (ether_type == kEtherTypeIpv6) return parse_ipv6(in, wanted, route, header);
  return ParseError::kNotRoce;
}

inline void write_ethernet(Writer& out, const Route& route, std::uint16_t ether_type) {
  out.write(route.destination_mac.bytes);
  out.write(route.source_mac.bytes);
  if (route.vlan) {
    out.write<2>(kEtherTypeVlan);
    out.write<2>((route.vlan->priority & 7U) << 13U | (route.vlan->id & 0xFFFU));
  }
  out.write<2>(ether_type);
}

inline void write_ipv4(MutableBytes header, const Route& route, std::uint8_t protocol,
                       std::size_t payload_size) {
  constexpr unsigned kDontFragment = 0x4000;

  Writer out{header};
  out.write<1>(0x45);
  out.write<1>(route.traffic_class);
  out.write<2>(kIpv4HeaderSize + payload_size);
  out.write<2>(0);  // A packet that is never fragmented needs no identification.
  out.write<2>(kDontFragment);
  out.write<1>(route.hop_limit);
  out.write<1>(protocol);
  out.write<2>(0);
  out.write(Bytes{route.source.gid}.last<IpAddress::kV4Size>());
  out.write(Bytes{route.destination.gid}.last<IpAddress::kV4Size>());
  Writer{header.subspan(kIpv4ChecksumOffset)}.write<2>(internet_checksum(header));
}

inline void write_ipv6(MutableBytes header, const Route& route, std::uint8_t protocol,
                       std::size_t payload_size) {
  Writer out{header};
  out.write<4>(6U << 28U | unsigned{route.traffic_class} << 20U | (route.flow_label & kFlowLabelMask));
  out.write<2>(payload_size);
  out.write<1>(protocol);
  out.write<1>(route.hop_limit);
  out.write(route.source.gid);
  out.write(route.destination.gid);
}

inline void write_ethernet_and_ip(Writer& out, const Route& route, std::uint8_t protocol,
                                  std::size_t payload_size) {
  const bool is_v4 = route.source.is_v4();
  write_ethernet(out, route, is_v4 ? kEtherTypeIpv4 : kEtherTypeIpv6);
  (is_v4 ? write_ipv4 : write_ipv6)(out.take(is_v4 ? kIpv4HeaderSize : kIpv6HeaderSize), route, protocol,
                                    payload_size);
}

// These do not check the frame, so they are only for frames that we have built.

inline std::size_t ethernet_size_of_own_frame(Bytes frame) {
  const bool is_tagged = Reader{frame.subspan(2 * MacAddress::kSize)}.read<std::uint16_t>() == kEtherTypeVlan;
  return kEthernetHeaderSize + (is_tagged ? kVlanTagSize : 0);
}

inline IpAddress source_of_own_frame(Bytes frame) {
  const Bytes packet = frame.subspan(ethernet_size_of_own_frame(frame));
  const bool is_v4 = std::to_integer<unsigned>(packet.front()) >> 4U == 4;
  const std::size_t size = is_v4 ? IpAddress::kV4Size : IpAddress::kSize;
  return IpAddress::from_bytes(
      packet.first(is_v4 ? kIpv4HeaderSize : kIpv6HeaderSize).last(2 * size).first(size));
}

inline IpAddress destination_of_own_frame(Bytes frame) {
  const Bytes packet = frame.subspan(ethernet_size_of_own_frame(frame));
  const bool is_v4 = std::to_integer<unsigned>(packet.front()) >> 4U == 4;
  return IpAddress::from_bytes(is_v4 ? packet.first(kIpv4HeaderSize).last(IpAddress::kV4Size)
                                     : packet.first(kIpv6HeaderSize).last(IpAddress::kSize));
}

}  // namespace rocemu::wire
