#include "wire/frame_draft.hpp"

#include "wire/icrc.hpp"
#include "wire/ip_headers.hpp"

namespace rocemu::wire {
namespace {

void write_udp(Writer& out, const Route& route, std::size_t datagram_size) {
  out.write<2>(route.source_port);
  out.write<2>(kRoceUdpPort);
  out.write<2>(datagram_size);
  out.write<2>(0);  // RoCEv2 leaves the checksum to the ICRC.
}

}  // namespace

FrameDraft::FrameDraft(MutableBytes buffer, const Route& route, const TransportHeaders& headers,
                       std::size_t payload_size, const FrameDraft* before) {
  const std::size_t pad_count = -payload_size % 4;
  const std::size_t link_size = ethernet_size(route);
  const std::size_t ip_size = ip_header_size(route);
  const std::size_t datagram_size = kUdpHeaderSize + headers.size() + payload_size + pad_count + kIcrcSize;

  frame_ = buffer.first(std::max(link_size + ip_size + datagram_size, kMinEthernetFrameSize));
  ip_packet_ = frame_.subspan(link_size, ip_size + datagram_size);

  Writer out{frame_};
  if (before != nullptr && before->ip_packet_.size() == ip_packet_.size() &&
      link_size + ip_size + kUdpHeaderSize == kUsualBthOffset) {
    std::memcpy(out.take(kUsualBthOffset).data(), before->frame_.data(), kUsualBthOffset);
  } else {
    write_ethernet_and_ip(out, route, kIpProtocolUdp, datagram_size);
    write_udp(out, route, datagram_size);
  }
  write_transport_headers(Writer{out.take(headers.size())}, headers, pad_count);
  payload_ = out.take(payload_size);
  // Buffers are reused, and both kinds of padding would otherwise leak an earlier frame's bytes.
  if (out.rest().size() > kIcrcSize) std::ranges::fill(out.rest(), std::byte{});
}

MutableBytes FrameDraft::seal() const {
  store_icrc(ip_packet_.last(kIcrcSize), compute_icrc(ip_packet_.first(ip_packet_.size() - kIcrcSize)));
  return frame_;
}

}  // namespace rocemu::wire
