// What is done to a device on purpose: to its QPs and CQs, and to the frames that pass its ports.
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/core/device/device.hpp"
#include "wire/format.hpp"

namespace rocemu::device {
namespace {

fabric::Station station_of(const Port& port, const wire::IpAddress& address, wire::Qpn qpn) {
  return {.device = port.device_name, .port = port.number, .address = address, .qpn = qpn};
}

wire::Psn first_psn_of(const ScheduledQp* qp, const wire::Packet& packet, fabric::Direction direction) {
  if (qp == nullptr) return {};
  const abi::QpAttributes& attributes = qp->context().attributes;
  const bool is_requester = packet.opcode().is_response() == (direction == fabric::Direction::kIn);
  return wire::Psn{is_requester ? attributes.send_psn : attributes.receive_psn};
}

void meet_fate(Port& port, fabric::HeldFrames& held, Bytes frame, const wire::Packet& packet,
               const fabric::Fate& fate, Time now) {
  using Loss = fabric::Fate::Loss;
  if (fate.loss == Loss::kNone && held.hold(frame, packet, fate)) return;
  port.drop(
      fate.loss == Loss::kDropped ? transport::Counter::kDropByRule : transport::Counter::kDropQueueFull,
      packet, now);
}

}  // namespace

ScheduledQp& Device::qp_to_fault(wire::Qpn qpn) const {
  ScheduledQp* qp = find_qp(qpn);
  if (qp == nullptr) throw abi::ErrnoError{ENOENT, fmt::format("{} has no QP {}", name_, qpn)};
  return *qp;
}

void Device::kill_qp(wire::Qpn qpn) {
  ScheduledQp& qp = qp_to_fault(qpn);
  qp.kill();
  scheduler_.activate(qp);
  fail_qps_of_overrun_cqs();
}

void Device::break_cq(wire::Qpn qpn) {
  transport::CompletionQueue* cq = qp_to_fault(qpn).context().send_cq;
  if (cq == nullptr)
    throw abi::ErrnoError{EINVAL, fmt::format("QP {} is an XRC_RECV QP, which has no CQ", qpn)};
  cq->break_on_purpose();
  fail_qps_of_overrun_cqs();
}

void Device::hasten_held_frames() {
  for (Port& port : ports_) {
    port.held_in_.hasten(now());
    port.held_out_.hasten(now());
  }
}

fabric::Passage Device::passage_in(const Port& port, const wire::Packet& packet,
                                   std::size_t frame_size) const {
  const wire::Qpn qpn = packet.headers.bth.dest_qp;
  const ScheduledQp* qp = packet.opcode().has(wire::Extension::kDeth) ? nullptr : find_qp(qpn);
  return {.packet = packet,
          .frame_size = frame_size,
          .direction = fabric::Direction::kIn,
          .here = station_of(port, packet.route.destination, qpn),
          .remote_qpn =
              qp != nullptr ? wire::Qpn{qp->context().attributes.remote_qpn} : packet.headers.deth.source_qp,
          .first_psn = first_psn_of(qp, packet, fabric::Direction::kIn)};
}

void Device::hold_arrival(Port& port, Bytes frame, Time now) {
  wire::Packet packet;
  if (parse(frame, packet)) return receive_burst(port, {&frame, 1}, now);
  const fabric::Passage passage = passage_in(port, packet, frame.size());
  fabric::Fate fate = has_rules() ? rules_->judge(passage, now) : fabric::Fate{.due = now};
  if (port.switch_queue_ && fate.loss == fabric::Fate::Loss::kNone &&
      port.switch_queue_->pass(passage, now, fate))
    port.counters.add(transport::Counter::kQueueMarks);
  meet_fate(port, port.held_in_, frame, packet, fate, now);
}

// A bounded step, like any other. What is left is still due on the next turn.
bool Device::release_arrivals(Port& port, Time now) {
  std::vector<fabric::HeldFrames::Frame> frames;
  while (frames.size() < 2 * transport::kBurstSize && port.held_in_.next_due() <= now)
    frames.push_back(port.held_in_.take());
  const std::vector<Bytes> views(frames.begin(), frames.end());
  for (std::size_t first = 0; first < views.size(); first += transport::kBurstSize)
    receive_burst(
        port, std::span{views}.subspan(first, std::min(transport::kBurstSize, views.size() - first)), now);
  count_handled(port, now);
  fail_qps_of_overrun_cqs();
  return !frames.empty();
}

// A frame in a queue that loses nothing is still on its way. The delay of a rule or of a finite queue is the
// network's, which an ACK timer must see, so there a frame counts as handled unless it is overdue.
void Device::count_handled(Port& port, Time now) const {
  std::uint64_t handled = port.handled_.load(std::memory_order_relaxed);
  if (port.switch_queue_ && port.switch_queue_->is_lossless() && !has_rules()) {
    handled = std::max(handled, port.taken_ - std::min(port.taken_, port.held_in_.size()));
  } else if (port.held_in_.next_due() > now) {
    handled = port.taken_;
  }
  port.handled_.store(handled, std::memory_order_release);
}

std::optional<transport::Cause> Device::forced_refusal(const Port& port, const ScheduledQp& qp,
                                                       const wire::Packet& packet) {
  const std::optional<fabric::Action> action =
      qp.expects(packet) ? rules_->judge_request(passage_in(port, packet, 0)) : std::nullopt;
  if (!action) return std::nullopt;
  return action == fabric::Action::kRnrNak ? transport::Cause::kNoReceive : transport::Cause::kForced;
}

void Device::see_off(Port& port, MutableBytes frame, wire::Qpn sender, bool is_held, Time now) {
  wire::Packet packet;
  if (parse(frame, packet)) return;
  if (packet.opcode().has(wire::Extension::kDeth)) sender = packet.headers.deth.source_qp;
  port.trace_packet("tx", sender, packet);
  if (port.is_cut_) port.note_drop(transport::Counter::kDropLinkDown, packet, now);
  if (!is_held || port.is_cut_) return;
  const fabric::Passage passage{.packet = packet,
                                .frame_size = frame.size(),
                                .direction = fabric::Direction::kOut,
                                .here = station_of(port, packet.route.source, sender),
                                .remote_qpn = packet.headers.bth.dest_qp,
                                .first_psn = first_psn_of(find_qp(sender), packet, fabric::Direction::kOut)};
  // Once the rules are gone, new frames only wait behind those that are already due.
  meet_fate(port, port.held_out_, frame, packet,
            has_rules() ? rules_->judge(passage, now) : fabric::Fate{.due = now}, now);
}

std::size_t Device::release_departures(Port& port, std::span<MutableBytes> buffers, Time now) {
  std::size_t count = 0;
  for (; count < buffers.size() && port.held_out_.next_due() <= now; ++count) {
    const fabric::HeldFrames::Frame frame = port.held_out_.take();
    buffers[count] = buffers[count].first(frame.size());
    copy_bytes(frame, buffers[count]);
  }
  return count;
}

}  // namespace rocemu::device
