#include "emulator/fabric/impairment_stage.hpp"

#include "wire/parse_alike.hpp"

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

/// Parses the frames of one burst, and looks a flow up only where it differs from that of the frame before.
class BurstParser {
 public:
  const wire::Packet& packet() const { return packet_; }

  /// False if the frame is no RoCEv2 packet.
  bool parse(Bytes frame) {
    const bool is_parsed =
        (!last_frame_.empty() && wire::parse_alike(last_frame_, packet_, frame, packet_)) ||
        !wire::parse(frame, packet_);
    last_frame_ = is_parsed ? frame : Bytes{};
    // A raw frame has a flow of its own, and looking that up ends the life of this one.
    if (!is_parsed) flow_ = {};
    return is_parsed;
  }
  /// Call this if the frame's bytes may have changed since it was parsed.
  void forget_frame() { last_frame_ = {}; }

  /// `sender` is the QP that has built the frame, if the frame does not show that.
  template <typename LookUp>
  const RuleSet::FlowAtPort& flow(wire::Qpn sender, LookUp look_up) {
    const wire::TransportHeaders& headers = packet_.headers;
    const Key key{packet_.route.source,
                  packet_.route.destination,
                  headers.bth.dest_qp,
                  sender,
                  headers.deth.source_qp,
                  packet_.opcode().is_response(),
                  packet_.opcode().has(wire::Extension::kDeth)};
    if (flow_.flow == nullptr || key != key_) {
      flow_ = look_up();
      key_ = key;
    }
    return flow_;
  }

 private:
  /// Everything that `departing` and `arriving` read of a packet.
  struct Key {
    wire::IpAddress source;
    wire::IpAddress destination;
    wire::Qpn dest_qp{};
    wire::Qpn sender{};
    wire::Qpn source_qp{};
    bool is_response = false;
    bool is_datagram = false;

    bool operator==(const Key&) const = default;
  };

  wire::Packet packet_;
  Bytes last_frame_;
  Key key_;
  RuleSet::FlowAtPort flow_;
};

}  // namespace

void ImpairmentStage::make_all_due(Time now) {
  departures_.make_all_due(now);
  arrivals_.make_all_due(now);
}

std::size_t ImpairmentStage::impair_departures(transport::FrameBatch& batch, std::span<MutableBytes> frames,
                                               Time now) {
  const auto lock = rules_.lock();
  std::size_t end = 0;
  BurstParser parser;
  const wire::Packet& packet = parser.packet();
  for (std::size_t index = 0; index < frames.size(); ++index) {
    MutableBytes& frame = frames[index];
    const wire::Qpn sender = batch.summaries()[index].sender;
    const Impairment impairment =
        parser.parse(frame)
            ? RuleSet::judge(parser.flow(sender, [&] { return rules_.flow_of(departing(packet, sender)); }),
                             packet, frame.size(), now)
            : judge_raw_frame(frame, Direction::kOut, sender, now);
    if (!goes_on_at_once(impairment, departures_, now)) {
      hold_or_drop(departures_, frame, impairment, now);
      frame = frame.first(0);
      continue;
    }
    if (impairment.alters_bytes()) {
      impairment.alter(frame);
      parser.forget_frame();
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
  BurstParser parser;
  const wire::Packet& packet = parser.packet();
  for (const Bytes frame : frames) {
    const bool is_roce = parser.parse(frame);
    if (!is_roce && !port_.flow_steering().has_rules()) {
      passed_.push_back(frame);
    } else if (!has_rules()) {
      // The last rule is gone, and new frames wait behind those that it held.
      hold_or_drop(arrivals_, frame, {.due = now}, now);
    } else {
      const Impairment impairment =
          is_roce ? RuleSet::judge(parser.flow({}, [&] { return rules_.flow_of(arriving(packet)); }), packet,
                                   frame.size(), now)
                  : judge_raw_frame(frame, Direction::kIn, {}, now);
      if (goes_on_at_once(impairment, arrivals_, now) && !impairment.alters_bytes())
        passed_.push_back(frame);
      else
        hold_or_drop(arrivals_, frame, impairment, now);
    }
  }
  return passed_;
}

std::optional<transport::RejectionCause> ImpairmentStage::forced_nak(const wire::Packet& request) {
  const auto lock = rules_.lock();
  return rules_.judge_request(arriving(request));
}

PacketAtPort ImpairmentStage::departing(const wire::Packet& packet, wire::Qpn sender) const {
  if (packet.opcode().has(wire::Extension::kDeth)) sender = packet.headers.deth.source_qp;
  return {.packet = packet,
          .direction = Direction::kOut,
          .here = endpoint_at(port_, packet.route.source, sender),
          .remote_qpn = packet.headers.bth.dest_qp,
          .first_psn = first_psn_of(device_.find_qp(sender), packet, Direction::kOut)};
}

PacketAtPort ImpairmentStage::arriving(const wire::Packet& packet) const {
  const wire::Qpn qpn = packet.headers.bth.dest_qp;
  const device::ScheduledQp* qp =
      packet.opcode().has(wire::Extension::kDeth) ? nullptr : device_.find_qp(qpn);
  return {.packet = packet,
          .direction = Direction::kIn,
          .here = endpoint_at(port_, packet.route.destination, qpn),
          .remote_qpn =
              qp != nullptr ? wire::Qpn{qp->context().attributes.remote_qpn} : packet.headers.deth.source_qp,
          .first_psn = first_psn_of(qp, packet, Direction::kIn)};
}

Impairment ImpairmentStage::judge_raw_frame(Bytes frame, Direction direction, wire::Qpn sender, Time now) {
  const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame);
  if (!layout) return {.due = now};
  const auto source = layout->is_ip ? wire::IpAddress::from_bytes(layout->source()) : wire::IpAddress{};
  const auto destination =
      layout->is_ip ? wire::IpAddress::from_bytes(layout->destination()) : wire::IpAddress{};
  const bool is_leaving = direction == Direction::kOut;
  return rules_.judge(
      {.direction = direction,
       .here = is_leaving ? endpoint_at(port_, source, sender)
                          : endpoint_at(port_, destination, port_.flow_steering().receiver_of(*layout)),
       .remote_address = is_leaving ? destination : source,
       .is_on_switch = !port_.is_on_wire()},
      frame.size(), now);
}

void ImpairmentStage::hold_or_drop(HeldFrames& held, Bytes frame, const Impairment& impairment, Time now) {
  using Loss = Impairment::Loss;
  using transport::Counter;
  if (impairment.loss == Loss::kNone && held.hold(frame, impairment)) return;
  port_.drop(impairment.loss == Loss::kDropped ? Counter::kDropByRule : Counter::kDropQueueFull, frame, now);
}

}  // namespace rocemu::fabric
