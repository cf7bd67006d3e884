#include "wire/frame_draft.hpp"

#include "wire/icrc.hpp"

namespace rocemu::wire {
namespace {

constexpr std::size_t kMinEthernetFrameSize = 60;

void write_ethernet(Writer& out, const Route& route, bool is_v4) {
  out.write(route.destination_mac.bytes);
  out.write(route.source_mac.bytes);
  if (route.vlan) {
    out.write<2>(kEtherTypeVlan);
    out.write<2>((route.vlan->priority & 7U) << 13U | (route.vlan->id & 0xFFFU));
  }
  out.write<2>(is_v4 ? kEtherTypeIpv4 : kEtherTypeIpv6);
}

void write_ipv4(MutableBytes header, const Route& route, std::size_t payload_size) {
  constexpr unsigned kDontFragment = 0x4000;
  constexpr std::size_t kChecksumOffset = 10;

  Writer out{header};
  out.write<1>(0x45);
  out.write<1>(route.traffic_class);
  out.write<2>(kIpv4HeaderSize + payload_size);
  out.write<2>(0);  // A packet that is never fragmented needs no identification.
  out.write<2>(kDontFragment);
  out.write<1>(route.hop_limit);
  out.write<1>(kIpProtocolUdp);
  out.write<2>(0);
  out.write(Bytes{route.source.gid}.last<IpAddress::kV4Size>());
  out.write(Bytes{route.destination.gid}.last<IpAddress::kV4Size>());
  Writer{header.subspan(kChecksumOffset)}.write<2>(ipv4_checksum(header));
}

void write_ipv6(MutableBytes header, const Route& route, std::size_t payload_size) {
  Writer out{header};
  out.write<4>(6U << 28U | unsigned{route.traffic_class} << 20U | (route.flow_label & kFlowLabelMask));
  out.write<2>(payload_size);
  out.write<1>(kIpProtocolUdp);
  out.write<1>(route.hop_limit);
  out.write(route.source.gid);
  out.write(route.destination.gid);
}

void write_udp(Writer& out, const Route& route, std::size_t datagram_size) {
  out.write<2>(route.source_port);
  out.write<2>(kRoceUdpPort);
  out.write<2>(datagram_size);
  out.write<2>(0);  // RoCEv2 leaves the checksum to the ICRC.
}

}  // namespace

FrameDraft::FrameDraft(MutableBytes buffer, const Route& route, const TransportHeaders& headers,
                       std::size_t payload_size) {
  const bool is_v4 = route.source.is_v4();
  const std::size_t pad_count = -payload_size % 4;
  const std::size_t link_size = kEthernetHeaderSize + (route.vlan ? kVlanTagSize : 0);
  const std::size_t ip_size = is_v4 ? kIpv4HeaderSize : kIpv6HeaderSize;
  const std::size_t datagram_size = kUdpHeaderSize + headers.size() + payload_size + pad_count + kIcrcSize;

  frame_ = buffer.first(std::max(link_size + ip_size + datagram_size, kMinEthernetFrameSize));
  ip_packet_ = frame_.subspan(link_size, ip_size + datagram_size);

  Writer out{frame_};
  write_ethernet(out, route, is_v4);
  (is_v4 ? write_ipv4 : write_ipv6)(out.take(ip_size), route, datagram_size);
  write_udp(out, route, datagram_size);
  write_transport_headers(out, headers, pad_count);
  payload_ = out.take(payload_size);
  // Buffers are reused, and both kinds of padding would otherwise leak an earlier frame's bytes.
  std::fill(payload_.data() + payload_.size(), frame_.data() + frame_.size(), std::byte{});
}

MutableBytes FrameDraft::seal() const {
  store_icrc(ip_packet_.last(kIcrcSize), compute_icrc(ip_packet_.first(ip_packet_.size() - kIcrcSize)));
  return frame_;
}

}  // namespace rocemu::wire
