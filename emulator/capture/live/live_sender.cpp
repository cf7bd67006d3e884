#include "emulator/capture/live/live_sender.hpp"

#include "emulator/capture/analysis/flow_checker.hpp"

namespace rocemu::live {
namespace {

using analysis::CapturedPacket;
using analysis::PsnPosition;

constexpr std::chrono::seconds kLongestSilence{1};
constexpr std::chrono::duration<double> kLongestDelay{1e9};

bool is_fatal(const std::optional<wire::TransportHeaders>& nak) {
  return nak && nak->aeth.syndrome.is_fatal_nak();
}

std::string_view advice_on(wire::Syndrome syndrome) {
  if (syndrome.kind() == wire::SyndromeKind::kReceiverNotReady)
    return "It needs a receive posted for each send.";
  switch (syndrome.nak_code()) {
    case wire::NakCode::kSequenceError:
      return "Either --psn is not the one that it expects, or a packet is missing.";
    case wire::NakCode::kRemoteAccessError: return "Are --rkey and --va those of its region?";
    default: return "Do its path MTU, its rights and its receives fit the requests?";
  }
}

}  // namespace

LiveSender::LiveSender(const std::string& daemon_socket, const LiveTarget& target,
                       std::optional<wire::Qpn> captured_qp)
    : target_{target},
      captured_qp_{captured_qp},
      tap_{daemon_socket, {.source = target.source.gid, .destination = target.destination.gid}},
      rewriter_{target.rewrites},
      outcome_{
          .source = describe(tap_.source()),
          .destination = fmt::format("QP {} at {}", target.rewrites.destination_qp, target.destination)} {}

// A QP fails on the rest of a message whose start it has not had.
bool LiveSender::is_first_to_send(const analysis::Flow& flow, const CapturedPacket& packet) const {
  return (flow.is_connected() || flow.is_datagram()) && !flow.is_management() &&
         packet.opcode().starts_message() && target_.sender.value_or(flow.key.source) == flow.key.source &&
         captured_qp_.value_or(flow.key.destination_qp) == flow.key.destination_qp;
}

void LiveSender::on_packet(const analysis::Flow* flow, const CapturedPacket& packet,
                           const analysis::PacketAnnotation& annotation) {
  const bool is_sound = flow != nullptr && (flow->is_datagram() ? packet.icrc != CapturedPacket::Icrc::kBad
                                                                : annotation.position.has_value());
  if (!is_sound || annotation.is_duplicate || packet.opcode().is_response() || is_fatal(last_nak_)) return;
  const PsnPosition position = annotation.position.value_or(0);
  if (outcome_.flow == nullptr && is_first_to_send(*flow, packet)) {
    outcome_.flow = flow;
    first_ = asked_ = due_ = answered_ = position;
    first_live_psn_ = target_.rewrites.first_psn.value_or(packet.psn());
    start_ = Clock::now();
    captured_start_ = packet.time;
  }
  if (flow == outcome_.flow && position >= first_) send(packet, position);
}

void LiveSender::send(const CapturedPacket& packet, PsnPosition position) {
  if (!packet.has_all_headers())
    throw std::runtime_error{
        fmt::format("frame {} cannot be sent, as the snap length has cut off its headers", packet.frame)};
  if (packet.payload_size > tap_.mtu()) {
    throw std::runtime_error{fmt::format("frame {} cannot be sent: it has {} bytes, and the port's MTU is {}",
                                         packet.frame, packet.payload_size, tap_.mtu())};
  }
  await_answers_before(due_);
  const std::chrono::duration<double> delay =
      target_.speed ? (packet.time - captured_start_) / *target_.speed : Time{};
  const auto due = start_ + std::chrono::duration_cast<Clock::duration>(std::clamp(delay, {}, kLongestDelay));
  while (take_answer(due) || Clock::now() < due) {
  }

  std::vector<std::byte> payload{packet.payload.begin(), packet.payload.end()};
  payload.resize(packet.payload_size);
  tap_.send(packet.unmarked_route(), rewriter_.rewrite(packet.headers), payload);
  ++outcome_.sent;
  outcome_.padded += packet.has_all_payload() ? 0 : 1;

  const wire::Family family = packet.opcode().family();
  const bool is_data = family == wire::Family::kSend || family == wire::Family::kWrite;
  if (!outcome_.flow->is_reliable() || (is_data && !packet.headers.bth.ack_request)) return;
  const std::uint32_t read_length = family == wire::Family::kReadRequest ? packet.headers.reth.length : 0;
  asked_ = std::max(asked_, position + wire::packets_for(read_length, outcome_.flow->mtu().bytes));
}

void LiveSender::on_response(const analysis::ResponseEvent& response) {
  const analysis::LoggedRequest* request = response.request;
  const bool was_asked_for = request != nullptr && (request->ack_request || request->is_rd_atomic());
  if (&response.flow == outcome_.flow && was_asked_for &&
      response.packet.headers.aeth.syndrome.kind() == wire::SyndromeKind::kAck)
    due_ = std::max(due_, std::min(response.position + 1, asked_));
}

void LiveSender::await_answers_before(PsnPosition end) {
  while (answered_ < end && !is_stalled_ && !is_fatal(last_nak_)) {
    if (!take_answer(Clock::now() + kLongestSilence)) is_stalled_ = true;
  }
}

bool LiveSender::take_answer(Clock::time_point deadline) {
  const std::optional<wire::TransportHeaders> answer = tap_.receive(deadline);
  if (!answer || !answer->bth.opcode.is_response()) return answer.has_value();
  ++outcome_.responses;
  const bool is_nak = answer->aeth.syndrome.kind() != wire::SyndromeKind::kAck;
  if (is_nak) {
    ++outcome_.naks;
    last_nak_ = answer;
  }
  // A QP that takes the requests for duplicates answers with a PSN of its own.
  const PsnPosition end =
      first_ + analysis::position_of(answer->bth.psn, first_live_psn_, answered_ - first_) + (is_nak ? 0 : 1);
  if (end > answered_ && end <= asked_) {
    answered_ = end;
    is_stalled_ = false;
    if (!is_nak) last_nak_.reset();
  }
  return true;
}

report::LiveOutcome LiveSender::finish() {
  if (outcome_.flow == nullptr)
    throw std::runtime_error{"the capture has no requests that fit --sender, --qp and --address"};
  await_answers_before(asked_);
  tap_.drain();
  if (answered_ >= asked_ && !is_fatal(last_nak_)) return outcome_;

  if (last_nak_) {
    outcome_.failure = fmt::format("The QP answered {} at PSN {}. {}", last_nak_->aeth.syndrome,
                                   last_nak_->bth.psn, advice_on(last_nak_->aeth.syndrome));
  } else if (outcome_.responses == 0) {
    outcome_.failure = fmt::format(
        "The QP did not answer. Is it in RTR or RTS, with its peer at {}, under a QP number that is free "
        "there?",
        outcome_.source);
  } else {
    outcome_.failure = fmt::format("The QP has not acknowledged PSN {}. Is --psn the one that it expects?",
                                   first_live_psn_ + static_cast<std::uint64_t>(answered_ - first_));
  }
  return outcome_;
}

}  // namespace rocemu::live
