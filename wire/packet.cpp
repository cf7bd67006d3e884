#include "wire/packet.hpp"

#include "wire/ip_headers.hpp"
#include "wire/transport_encoding.hpp"

namespace rocemu::wire {
namespace {

using std::uint16_t;
using Outcome = std::optional<ParseError>;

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

[[gnu::flatten]] Outcome parse(Bytes frame, Packet& packet) {
  packet = {};
  Reader in{frame};
  uint16_t ether_type = 0;
  if (const Outcome error = parse_ethernet(in, packet.route, ether_type)) return error;
  if (const Outcome error = parse_ip(in, ether_type, kIpProtocolUdp, packet.route, packet.ip_header))
    return error;
  if (const Outcome error = parse_udp(in, packet.route)) return error;
  return parse_transport(in, packet);
}

}  // namespace rocemu::wire
