// What the RC requester does with responses, and with their absence.
#include <fmt/format.h>

#include "emulator/core/transport/rc_requester.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

constexpr unsigned kRetryRnrForever = 7;

WorkFailure failure_for(wire::NakCode code) {
  switch (code) {
    case wire::NakCode::kInvalidRequest:
      return {abi::WcStatus::kRemoteInvalidRequest, "the peer refused the request as invalid"};
    case wire::NakCode::kRemoteAccessError:
      return {abi::WcStatus::kRemoteAccessError, "the peer refused the rkey, the range or the rights"};
    case wire::NakCode::kRemoteOperationalError:
      return {abi::WcStatus::kRemoteOperationError, "the peer could not use its receive buffer"};
    default:
      return {abi::WcStatus::kBadResponse, fmt::format("the peer sent a NAK that RC lacks ({})", code)};
  }
}

}  // namespace

void RcRequester::receive(const wire::Packet& response, Time now) {
  now_ = now;
  const std::uint64_t packet = unacked_ + response.psn().since(psn_of(unacked_));
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  if (packet >= sent_) {
    // A responder repeats its last ACK to tell of new receives.
    const bool brings_credits = response.psn() + 1 == psn_of(unacked_) &&
                                response.opcode().family() == wire::Family::kAcknowledge &&
                                syndrome.credits();
    return brings_credits ? credits_.note_acknowledgement(syndrome) : qp_.count(Counter::kDropStaleResponse);
  }
  if (response.opcode().family() != wire::Family::kReadResponse && !response.payload.empty()) {
    qp_.count(Counter::kDropBadLength);
  } else if (response.opcode().family() == wire::Family::kAcknowledge) {
    on_acknowledge(syndrome, packet);
  } else {
    on_rd_atomic_response(response, packet);
  }
  if (response.opcode().has(wire::Extension::kAeth) && syndrome.kind() == wire::SyndromeKind::kAck)
    credits_.note_acknowledgement(syndrome);
}

void RcRequester::end_burst() {
  if (qp_.is_in_error() || qp_.send_queue.size() == 0) return;
  if (const auto error = staged_.place().error) oldest().fail_on(*error);
  report_local_failure();
}

void RcRequester::expire() {
  if (waiting_ == Waiting::kForReceiver) {
    rewind();
    return;
  }
  qp_.count(Counter::kAckTimeouts);
  ++timeouts_in_a_row_;
  // A QP all of whose packets are dropped gets no CNP, and would go on feeding the congestion.
  const Tuning& tuning = qp_.port->tuning;
  if (tuning.uses_dcqcn) qp_.congestion.on_cnp(tuning.dcqcn, qp_.mtu(), deadline_);
  retry("no response came");
}

void RcRequester::postpone_timeout(Time now) {
  // A timeout of microseconds would otherwise have the daemon do little but look at it again.
  constexpr Time kLeastPostponement = std::chrono::milliseconds{1};
  deadline_ = now + std::max(ack_timeout(), kLeastPostponement);
}

void RcRequester::on_acknowledge(wire::Syndrome syndrome, std::uint64_t packet) {
  switch (syndrome.kind()) {
    case wire::SyndromeKind::kAck:
      if (!acknowledge_before(packet + 1)) on_implicit_nak();
      break;
    case wire::SyndromeKind::kReceiverNotReady: on_receiver_not_ready(syndrome.code(), packet); break;
    case wire::SyndromeKind::kNak: on_nak(syndrome.nak_code(), packet); break;
    case wire::SyndromeKind::kReserved:
      acknowledge_before(packet);
      fail_oldest(abi::WcStatus::kBadResponse, fmt::format("the peer sent the syndrome {}", syndrome));
      break;
  }
}

void RcRequester::on_nak(wire::NakCode code, std::uint64_t packet) {
  acknowledge_before(packet);
  if (code == wire::NakCode::kSequenceError) {
    qp_.count(Counter::kSequenceNaksReceived);
    // Soft-RoCE follows an RNR NAK with this one, which can arrive after a short RNR delay has passed.
    if (packet == not_received_) return;
    // If nothing has been sent again since the last rewind, this NAK brings no news.
    if (next_ > unacked_) retry("the peer expects another PSN");
  } else if (packet < oldest().end_packet) {
    const WorkFailure failure = failure_for(code);
    fail_oldest(failure.status, failure.reason);
  } else {
    on_implicit_nak();
  }
}

void RcRequester::on_receiver_not_ready(std::uint8_t timer, std::uint64_t packet) {
  qp_.count(Counter::kRnrNaksReceived);
  if (!acknowledge_before(packet)) {
    on_implicit_nak();
    return;
  }
  not_received_ = packet;
  credits_.note_receiver_not_ready(wire::rnr_delay(timer));
  if (waiting_ == Waiting::kForReceiver) return;
  if (rnr_retries_left_ == 0) {
    fail_oldest(abi::WcStatus::kRnrRetryExceeded,
                fmt::format("the peer has no receive posted, and rnr_retry is {}", qp_.attributes.rnr_retry));
    return;
  }
  if (rnr_retries_left_ != kRetryRnrForever) --rnr_retries_left_;
  rewind();
  waiting_ = Waiting::kForReceiver;
  deadline_ = now_ + wire::rnr_delay(timer);
}

void RcRequester::on_rd_atomic_response(const wire::Packet& response, std::uint64_t packet) {
  if (!acknowledge_before(packet)) {
    qp_.count(Counter::kDropOutOfSequenceResponse);
    on_implicit_nak();
    return;
  }
  // A flush and an atomic write are answered like a read of nothing.
  const bool is_read = oldest().kind() != abi::OperationKind::kAtomic;
  const bool answers_read = response.opcode().family() == wire::Family::kReadResponse;
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  if (!oldest().is_rd_atomic() || is_read != answers_read || syndrome.kind() != wire::SyndromeKind::kAck) {
    fail_oldest(abi::WcStatus::kBadResponse, fmt::format("the peer answered with {}", response.headers));
  } else if (is_read) {
    accept_read_response(response);
  } else {
    accept_atomic_response(response);
  }
}

void RcRequester::accept_read_response(const wire::Packet& response) {
  SendWqe& wqe = oldest();
  const bool is_last = unacked_ + 1 == wqe.end_packet;
  // Peers differ on whether a resumed reply starts with First or Middle, so only its end is checked.
  if (response.opcode().ends_message() != is_last) {
    fail_oldest(abi::WcStatus::kBadResponse, fmt::format("the peer's {} is out of order", response.opcode()));
    return;
  }
  const std::uint32_t length = wqe.kind() == abi::OperationKind::kRead ? wqe.length : 0;
  const std::uint64_t expected = is_last ? length - staged_.received() : qp_.mtu();
  if (response.payload.size() != expected) {
    fail_oldest(abi::WcStatus::kLocalLengthError,
                fmt::format("a response has {} bytes and not {}: do the path MTUs differ?",
                            response.payload.size(), expected));
    return;
  }
  if (const auto error = staged_.add(*qp_.pd, wqe.buffer(), response.payload)) {
    wqe.fail_on(*error);
    return report_local_failure();
  }
  if (is_last) {
    if (const auto error = staged_.place().error) wqe.fail_on(*error);
    if (!wqe.failure && wqe.request.opcode == abi::SendOpcode::kReadWithInvalidate) {
      if (const auto error = qp_.pd->invalidate(wqe.sges.front().key, qp_.serial, /*is_remote=*/false))
        wqe.fail_to_change_key(*error);
    }
    if (wqe.failure) return report_local_failure();
    staged_.start_message();
  }
  advance_to(unacked_ + 1);
}

void RcRequester::accept_atomic_response(const wire::Packet& response) {
  const std::uint64_t original = response.headers.atomic_ack.original;
  if (const auto error = qp_.pd->write(oldest().buffer(), std::as_bytes(std::span{&original, 1})).error) {
    oldest().fail_on(*error);
    report_local_failure();
    return;
  }
  advance_to(unacked_ + 1);
}

/// Any response vouches for the sends and writes before it. It cannot vouch for a read or an atomic,
/// whose data only their own responses bring, so this stops at one and returns false.
bool RcRequester::acknowledge_before(std::uint64_t packet) {
  while (unacked_ < packet) {
    if (oldest().is_rd_atomic()) return false;
    advance_to(std::min(packet, oldest().end_packet));
  }
  return true;
}

void RcRequester::advance_to(std::uint64_t packet) {
  unacked_ = packet;
  largest_passed_ = std::max(largest_passed_, std::min(oldest().length, qp_.mtu()));
  next_ = std::max(next_, unacked_);
  if (unacked_ == oldest().end_packet) {
    if (oldest().is_rd_atomic()) --rd_atomics_outstanding_;
    if (cursor_ > 0) --cursor_;
    credits_.note_completed(oldest());
    qp_.complete_oldest_send(abi::WcStatus::kSuccess);
  }
  attempts_ = sent_ > unacked_ ? 1 : 0;
  waiting_since_ = now_;
  refill_retries();
  recovering_ = false;
  restart_timer();
}

void RcRequester::refill_retries() {
  timeouts_in_a_row_ = 0;
  retries_left_ = qp_.attributes.retry_count;
  rnr_retries_left_ = qp_.attributes.rnr_retry;
}

void RcRequester::on_new_path() {
  refill_retries();
  if (next_ > unacked_) rewind();
}

void RcRequester::on_implicit_nak() {
  if (recovering_) return;
  qp_.count(Counter::kImplicitNaks);
  retry("the response to a read or atomic was lost");
}

void RcRequester::retry(std::string_view cause) {
  if (retries_left_ == 0 && qp_.attributes.migration_state == abi::MigrationState::kArmed) {
    qp_.migrate();
    return on_new_path();
  }
  if (retries_left_ == 0) {
    fail_oldest(
        abi::WcStatus::kRetryExceeded,
        fmt::format("{} (PSN {} to QP {} at {}), and retry_cnt is {}", cause, psn_of(unacked_),
                    wire::Qpn{qp_.attributes.remote_qpn}, qp_.route.destination, qp_.attributes.retry_count));
    return;
  }
  --retries_left_;
  rewind();
}

void RcRequester::rewind() {
  next_ = unacked_;
  cursor_ = 0;
  recovering_ = true;
  restart_timer();
}

/// The timer only runs for packets that have really left, so a busy port uses up no retries.
void RcRequester::restart_timer() {
  const bool runs = next_ > unacked_ && qp_.attributes.timeout != 0;
  waiting_ = runs ? Waiting::kForResponse : Waiting::kForNothing;
  deadline_ = runs ? now_ + ack_timeout() : kNever;
}

Time RcRequester::ack_timeout() const {
  const Tuning& tuning = qp_.port->tuning;
  const unsigned doublings = tuning.backs_off ? timeouts_in_a_row_ : 0;
  return wire::ack_timeout(std::max(qp_.attributes.timeout, tuning.min_ack_timeout)) * (1U << doublings);
}

void RcRequester::fail_oldest(abi::WcStatus status, std::string reason) {
  qp_.fail_oldest_send({.status = status, .reason = std::move(reason)});
}

}  // namespace rocemu::transport
