#include "emulator/fabric/impairment_stage.hpp"

namespace rocemu::fabric {
namespace {

Endpoint endpoint_at(const device::Port& port, const wire::IpAddress& address, wire::Qpn qpn) {
  return {.device = port.device_name, .port = port.number, .address = address, .qpn = qpn};
}

wire::Psn first_psn_of(const device::ScheduledQp* qp, const wire::Packet& packet, Direction direction) {
  if (qp == nullptr) return {};
  const abi::QpAttributes& attributes = qp->context().attributes;
  const bool is_requester = packet.opcode().is_response() == (direction == Direction::kIn);
  return wire::Psn{is_requester ? attributes.send_psn : attributes.receive_psn};
}

/// A frame must not overtake the held frames of its own flow, unless a rule says so.
bool goes_on_at_once(const Impairment& impairment, const HeldFrames& held, Time now) {
  return impairment.loss == Impairment::Loss::kNone && impairment.keeps_timing(now) &&
         !held.holds_flow(impairment.flow);
}

}  // namespace

void ImpairmentStage::make_all_due(Time now) {
  departures_.make_all_due(now);
  arrivals_.make_all_due(now);
}

std::size_t ImpairmentStage::impair_departures(transport::FrameBatch& batch, std::span<MutableBytes> frames,
                                               Time now) {
  const auto lock = rules_.lock();
  std::size_t end = 0;
  wire::Packet packet;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    MutableBytes& frame = frames[index];
    if (!parse(frame, packet)) {
      const Impairment impairment =
          rules_.judge(departing(packet, frame.size(), batch.summary(index).sender), now);
      if (!goes_on_at_once(impairment, departures_, now)) {
        hold_or_drop(departures_, frame, packet, impairment, now);
        frame = frame.first(0);
        continue;
      }
      impairment.alter(frame, frame, packet);
    }
    end = index + 1;
  }
  return end;
}

std::size_t ImpairmentStage::release_departures(std::span<MutableBytes> buffers, Time now) {
  std::size_t count = 0;
  for (; count < buffers.size() && departures_.next_due() <= now; ++count) {
    const FrameCopy frame = departures_.take();
    buffers[count] = buffers[count].first(frame.size());
    copy_bytes(frame, buffers[count]);
  }
  return count;
}

std::span<const Bytes> ImpairmentStage::filter_arrivals(std::span<const Bytes> frames, Time now) {
  const auto lock = rules_.lock();
  passed_.clear();
  wire::Packet packet;
  for (const Bytes frame : frames) {
    if (parse(frame, packet)) {
      passed_.push_back(frame);
    } else if (!has_rules()) {
      // The last rule is gone, and new frames wait behind those that it held.
      hold_or_drop(arrivals_, frame, packet, {.due = now}, now);
    } else {
      const Impairment impairment = rules_.judge(arriving(packet, frame.size()), now);
      if (goes_on_at_once(impairment, arrivals_, now) && !impairment.alters_bytes())
        passed_.push_back(frame);
      else
        hold_or_drop(arrivals_, frame, packet, impairment, now);
    }
  }
  return passed_;
}

std::optional<transport::RejectionCause> ImpairmentStage::forced_nak(const wire::Packet& request) {
  const auto lock = rules_.lock();
  return rules_.judge_request(arriving(request, 0));
}

PacketAtPort ImpairmentStage::departing(const wire::Packet& packet, std::size_t frame_size,
                                        wire::Qpn sender) const {
  if (packet.opcode().has(wire::Extension::kDeth)) sender = packet.headers.deth.source_qp;
  return {.packet = packet,
          .frame_size = frame_size,
          .direction = Direction::kOut,
          .here = endpoint_at(port_, packet.route.source, sender),
          .remote_qpn = packet.headers.bth.dest_qp,
          .first_psn = first_psn_of(device_.find_qp(sender), packet, Direction::kOut)};
}

PacketAtPort ImpairmentStage::arriving(const wire::Packet& packet, std::size_t frame_size) const {
  const wire::Qpn qpn = packet.headers.bth.dest_qp;
  const device::ScheduledQp* qp =
      packet.opcode().has(wire::Extension::kDeth) ? nullptr : device_.find_qp(qpn);
  return {.packet = packet,
          .frame_size = frame_size,
          .direction = Direction::kIn,
          .here = endpoint_at(port_, packet.route.destination, qpn),
          .remote_qpn =
              qp != nullptr ? wire::Qpn{qp->context().attributes.remote_qpn} : packet.headers.deth.source_qp,
          .first_psn = first_psn_of(qp, packet, Direction::kIn)};
}

void ImpairmentStage::hold_or_drop(HeldFrames& held, Bytes frame, const wire::Packet& packet,
                                   const Impairment& impairment, Time now) {
  using Loss = Impairment::Loss;
  using transport::Counter;
  if (impairment.loss == Loss::kNone && held.hold(frame, packet, impairment)) return;
  port_.drop(impairment.loss == Loss::kDropped ? Counter::kDropByRule : Counter::kDropQueueFull, packet, now);
}

}  // namespace rocemu::fabric
