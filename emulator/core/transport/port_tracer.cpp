#include "emulator/core/transport/port_tracer.hpp"

#include <fmt/format.h>

#include "wire/congestion.hpp"
#include "wire/format.hpp"
#include "wire/frame_layout.hpp"

namespace rocemu::transport {

void PortTracer::trace_packet(std::string_view what, wire::Qpn qpn, const wire::Packet& packet) const {
  trace(abi::TraceKind::kPacket, qpn, [&] {
    return TraceText{describe(packet.opcode()),
                     fmt::format("{} {} > {} QP {} PSN {} payload={}{}{}", what, packet.route.source,
                                 packet.route.destination, packet.headers.bth.dest_qp, packet.psn(),
                                 packet.payload.size(), is_marked_congested(packet.route) ? " congested" : "",
                                 describe_extensions(packet.headers))};
  });
}

void PortTracer::trace_frame(std::string_view what, wire::Qpn qpn, Bytes frame) const {
  const auto layout = wants(abi::TraceKind::kPacket) ? wire::FrameLayout::parse(frame) : std::nullopt;
  if (!layout) return;
  trace(abi::TraceKind::kPacket, qpn,
        [&] { return TraceText{std::string{layout->name()}, fmt::format("{} {}", what, *layout)}; });
}

}  // namespace rocemu::transport
