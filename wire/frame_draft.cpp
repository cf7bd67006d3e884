#include "wire/frame_draft.hpp"

namespace rocemu::wire {

HeaderTemplate::HeaderTemplate(const Route& route)
    : ip_offset_{static_cast<std::uint8_t>(ethernet_size(route))},
      udp_offset_{static_cast<std::uint8_t>(ip_offset_ + ip_header_size(route))} {
  // The UDP checksum stays zero, since RoCEv2 leaves its job to the ICRC.
  Writer out{bytes_};
  write_ethernet_and_ip(out, route, kIpProtocolUdp, 0);
  out.write<2>(route.source_port);
  out.write<2>(kRoceUdpPort);
  const Bytes checksum = Bytes{bytes_}.subspan(ip_offset_ + kIpv4ChecksumOffset);
  ipv4_sum_ = static_cast<std::uint16_t>(~Reader{checksum}.read<std::uint16_t>());
}

[[gnu::flatten]] MutableBytes build_frame(MutableBytes buffer, const HeaderTemplate& outer,
                                          const TransportHeaders& headers, Bytes payload) {
  const FrameDraft draft{buffer, outer, headers, payload.size()};
  copy_bytes(payload, draft.payload());
  seal(draft.ip_packet());
  return draft.bytes();
}

}  // namespace rocemu::wire
