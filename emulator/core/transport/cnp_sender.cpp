#include "emulator/core/transport/cnp_sender.hpp"

#include <array>

#include "emulator/core/transport/routing.hpp"
#include "wire/congestion.hpp"

namespace rocemu::transport {

void CnpSender::on_marked_packet(const wire::Packet& packet, const QpPath& path, Time now) {
  // Nothing can slow acknowledgements down, and a multicast group's members would all answer at once.
  if (now < next_allowed_ || packet.opcode().family() == wire::Family::kAcknowledge ||
      packet.route.destination.is_multicast())
    return;
  next_allowed_ = now + path.port().tuning.cnp_interval;

  const bool is_datagram = path.service() == wire::Service::kUd;
  pending_ = {.route = is_datagram ? reply_route(path.port(), packet.route) : path.route(),
              .dest_qp = is_datagram ? packet.headers.deth.source_qp : path.dest_qp()};
  pending_->route.traffic_class = wire::kCnpTrafficClass;
}

bool CnpSender::transmit(FrameBatch& batch, std::uint16_t pkey) {
  if (!pending_ || batch.room() == 0) return false;
  const wire::Bth bth{
      .opcode = wire::kCnp, .migrated = false, .pkey = pkey, .becn = true, .dest_qp = pending_->dest_qp};
  batch.add(pending_->route, {.bth = bth}, std::array<std::byte, wire::kCnpSize>{});
  pending_.reset();
  return true;
}

}  // namespace rocemu::transport
