// A QP's two parts in congestion control: it answers marked packets with CNPs, and slows down for those that
// it gets.
#include "emulator/core/transport/queue_pair.hpp"
#include "wire/congestion.hpp"

namespace rocemu::transport {

void QueuePair::on_cnp(Time now) {
  const Tuning& tuning = context_.port->tuning;
  context_.count(tuning.uses_dcqcn ? Counter::kCnpsHandled : Counter::kCnpsIgnored);
  if (tuning.uses_dcqcn) context_.congestion.on_cnp(tuning.dcqcn, context_.mtu(), now);
}

void QueuePair::follow_congestion(Time now) {
  const DcqcnParameters& parameters = context_.port->tuning.dcqcn;
  Dcqcn& congestion = context_.congestion;
  congestion.advance(parameters, context_.mtu(), now);
  // Nothing else keeps a QP to the line rate, as its link does on hardware.
  context_.pacer.set_congested_rate(congestion.is_limiting() ? congestion.rate() : parameters.line_rate);
}

void QueuePair::on_congestion_mark(const wire::Packet& packet, Time now) {
  context_.count(Counter::kMarkedPackets);
  // Nothing can slow acknowledgements down, and a group's members would all answer at once.
  if (now < next_cnp_ || packet.opcode().family() == wire::Family::kAcknowledge ||
      packet.route.destination.is_multicast())
    return;
  next_cnp_ = now + context_.port->tuning.cnp_interval;

  const bool is_datagram = context_.type == abi::QpType::kUd;
  notice_ = {.route = is_datagram ? context_.port->way_back(packet.route) : context_.route,
             .qpn = is_datagram ? packet.headers.deth.source_qp : wire::Qpn{context_.attributes.remote_qpn}};
  notice_->route.traffic_class = wire::kCnpTrafficClass;
}

void QueuePair::transmit_cnp(FrameBatch& batch) {
  if (!notice_ || batch.room() == 0) return;
  const wire::Bth bth{.opcode = wire::kCnp,
                      .migrated = false,
                      .pkey = context_.pkey(),
                      .becn = true,
                      .dest_qp = notice_->qpn};
  batch.add(notice_->route, {.bth = bth}, std::array<std::byte, wire::kCnpSize>{});
  context_.count(Counter::kCnpsSent);
  notice_.reset();
}

}  // namespace rocemu::transport
