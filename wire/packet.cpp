#include "wire/packet.hpp"

namespace rocemu::wire {
namespace {

using std::uint16_t;
using std::uint8_t;
using Outcome = std::optional<ParseError>;

/// Each step below consumes one layer from `in` and leaves exactly that layer's payload in it.
Outcome parse_ethernet(Reader& in, Route& route, uint16_t& ether_type) {
  if (in.rest().size() < kEthernetHeaderSize) return ParseError::kTruncated;
  route.destination_mac = MacAddress::from_bytes(in.take(MacAddress::kSize));
  route.source_mac = MacAddress::from_bytes(in.take(MacAddress::kSize));
  ether_type = in.read<uint16_t>();
  if (ether_type != kEtherTypeVlan) return std::nullopt;

  if (in.rest().size() < kVlanTagSize) return ParseError::kTruncated;
  const auto tag = in.read<unsigned, 2>();
  route.vlan =
      VlanTag{.id = static_cast<uint16_t>(tag & 0xFFFU), .priority = static_cast<uint8_t>(tag >> 13U)};
  ether_type = in.read<uint16_t>();
  return std::nullopt;
}

Outcome narrow_to_ip_payload(Reader& in, std::size_t payload_size) {
  if (in.rest().size() < payload_size) return ParseError::kTruncated;
  in = Reader{in.take(payload_size)};
  return std::nullopt;
}

Outcome parse_ipv4(Reader& in, Packet& packet) {
  constexpr uint8_t kVersion4WithoutOptions = 0x45;
  constexpr unsigned kMoreFragmentsAndOffset = 0x3FFF;

  if (in.rest().size() < kIpv4HeaderSize) return ParseError::kTruncated;
  packet.ip_header = in.rest().first(kIpv4HeaderSize);
  const auto version_and_length = in.read<uint8_t>();
  packet.route.traffic_class = in.read<uint8_t>();
  const std::size_t total_size = in.read<uint16_t>();
  in.take(2);  // identification
  const auto fragment = in.read<unsigned, 2>();
  packet.route.hop_limit = in.read<uint8_t>();
  const auto protocol = in.read<uint8_t>();
  in.take(2);  // checksum
  packet.route.source = IpAddress::from_bytes(in.take(IpAddress::kV4Size));
  packet.route.destination = IpAddress::from_bytes(in.take(IpAddress::kV4Size));

  if (protocol != kIpProtocolUdp) return ParseError::kNotRoce;
  if (version_and_length != kVersion4WithoutOptions || total_size < kIpv4HeaderSize) {
    return ParseError::kBadIpHeader;
  }
  if (ipv4_checksum(packet.ip_header) != 0) return ParseError::kBadIpChecksum;
  if ((fragment & kMoreFragmentsAndOffset) != 0) return ParseError::kFragment;
  return narrow_to_ip_payload(in, total_size - kIpv4HeaderSize);
}

Outcome parse_ipv6(Reader& in, Packet& packet) {
  if (in.rest().size() < kIpv6HeaderSize) return ParseError::kTruncated;
  packet.ip_header = in.rest().first(kIpv6HeaderSize);
  const auto first_word = in.read<std::uint32_t>();
  packet.route.traffic_class = static_cast<uint8_t>(first_word >> 20U);
  packet.route.flow_label = first_word & kFlowLabelMask;
  const std::size_t payload_size = in.read<uint16_t>();
  const auto next_header = in.read<uint8_t>();
  packet.route.hop_limit = in.read<uint8_t>();
  packet.route.source = IpAddress::from_bytes(in.take(IpAddress::kSize));
  packet.route.destination = IpAddress::from_bytes(in.take(IpAddress::kSize));

  if (next_header != kIpProtocolUdp) return ParseError::kNotRoce;
  // An IPv4-mapped address here could pose as a peer that is reached over IPv4.
  if (first_word >> 28U != 6 || packet.route.source.is_v4() || packet.route.destination.is_v4()) {
    return ParseError::kBadIpHeader;
  }
  return narrow_to_ip_payload(in, payload_size);
}

Outcome parse_udp(Reader& in, Route& route) {
  const std::size_t datagram_size = in.rest().size();
  if (datagram_size < kUdpHeaderSize) return ParseError::kTruncated;
  route.source_port = in.read<uint16_t>();
  if (in.read<uint16_t>() != kRoceUdpPort) return ParseError::kNotRoce;
  if (in.read<uint16_t>() != datagram_size) return ParseError::kBadLength;
  in.take(2);  // Peers send a zero checksum, on IPv6 too. The ICRC does its job.
  return std::nullopt;
}

Outcome parse_transport(Reader& in, Packet& packet) {
  if (in.rest().size() < Bth::kSize + kIcrcSize) return ParseError::kTruncated;
  if (in.rest().size() % 4 != 0) return ParseError::kBadLength;
  const BthFraming framing = read_bth(in, packet.headers.bth);
  if (framing.version != 0) return ParseError::kBadTransportVersion;
  if (in.rest().size() < packet.opcode().extension_bytes() + kIcrcSize) return ParseError::kTruncated;
  read_extensions(in, packet.headers);

  const std::size_t padded_size = in.rest().size() - kIcrcSize;
  if (padded_size < framing.pad_count) return ParseError::kBadLength;
  packet.payload = in.take(padded_size).first(padded_size - framing.pad_count);
  packet.covered = Bytes{packet.ip_header.data(), in.rest().data()};
  packet.icrc = load_icrc(in.rest());
  return std::nullopt;
}

}  // namespace

Outcome parse(Bytes frame, Packet& packet) {
  packet = {};
  Reader in{frame};
  uint16_t ether_type = 0;
  if (const Outcome error = parse_ethernet(in, packet.route, ether_type)) return error;
  if (ether_type != kEtherTypeIpv4 && ether_type != kEtherTypeIpv6) return ParseError::kNotRoce;
  if (const Outcome error = ether_type == kEtherTypeIpv4 ? parse_ipv4(in, packet) : parse_ipv6(in, packet)) {
    return error;
  }
  if (const Outcome error = parse_udp(in, packet.route)) return error;
  return parse_transport(in, packet);
}

}  // namespace rocemu::wire
