#include "emulator/core/transport/rc_requester.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <utility>

#include "wire/format.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {
namespace {

constexpr unsigned kRetryRnrForever = 7;

WqeFailure failure_for(wire::NakCode code) {
  switch (code) {
    case wire::NakCode::kInvalidRequest:
      return {abi::WcStatus::kRemoteInvalidRequest, "the peer refused the request as invalid"};
    case wire::NakCode::kRemoteAccessError:
      return {abi::WcStatus::kRemoteAccessError, "the peer refused the rkey, the range or the rights"};
    case wire::NakCode::kRemoteOperationalError:
      return {abi::WcStatus::kRemoteOperationError, "the peer could not use its receive buffer"};
    default:
      return {abi::WcStatus::kBadResponse,
              fmt::format("the peer sent a NAK that is not valid for RC ({})", code)};
  }
}

}  // namespace

RcRequester::RcRequester(QpContext& qp)
    : state_{qp.state},
      path_{qp.path},
      sq_{qp.sq},
      diagnostics_{qp.diagnostics},
      serial_{qp.serial},
      first_psn_{qp.attributes.send_psn},
      retries_left_{qp.attributes.retry_count},
      rnr_retries_left_{qp.attributes.rnr_retry} {
  if (path_.port().tuning.recovery == Recovery::kAdaptive) adaptive_.emplace();
}

bool RcRequester::transmit(FrameBatch& batch, Time now) {
  if (waiting_ == Waiting::kForReceiver) return false;
  now_ = now;
  const std::uint64_t sent_before = sent_;
  RequestBuilder builder{sq_.pd(), path_, batch};
  if (path_.port().tuning.predicts) transmit_predicted(builder);
  std::size_t local_wqes = 0;
  while (room_in_window() > 0 && path_.room_in(batch) > 0) {
    SendWqe* wqe = next_sendable();
    if (wqe == nullptr || waits_for_credits(*wqe)) break;
    if (wqe->kind() == abi::OperationKind::kLocal) {
      if (++local_wqes > kMaxLocalWqesPerTurn || !sq_.execute_local_wqe()) break;
    } else if ((next_ == sent_ && !batch.admits_new_request()) || !emit(*wqe, builder)) {
      break;
    }
  }
  if (const std::optional<PayloadReadFailure> unread = batch.fill()) take_back(*unread, sent_before);
  if (waiting_ == Waiting::kForNothing) restart_timer();
  if (adaptive_ && sent_ > sent_before) adaptive_->note_new_packets(sent_before, unacked_, now);
  if (adaptive_ && probe_at_ == kNever && awaits_response() && next_ > unacked_)
    probe_at_ = now + adaptive_->probe_interval();
  report_local_failure();
  return local_wqes > kMaxLocalWqesPerTurn;
}

std::uint64_t RcRequester::room_in_window() const {
  const std::uint64_t window = adaptive_ ? adaptive_->window() : kClassicWindow;
  return window - std::min(window, next_ - unacked_);
}

// Sends new one-packet requests while nothing else is waiting to go. A WQE that is not that plain stays in
// the SQ for the general path.
[[gnu::flatten]] void RcRequester::transmit_predicted(RequestBuilder& builder) {
  FrameBatch& batch = builder.batch();
  if (cursor_ != sq_.size() || path_.pacer().is_limiting() || (cursor_ > 0 && is_probe(sq_[cursor_ - 1])))
    return;
  const std::uint64_t first = next_;
  for (std::uint64_t room = std::min<std::uint64_t>(room_in_window(), batch.room()); room > 0; --room) {
    SendWqe* wqe = take_new_wqe();
    if (wqe == nullptr || wqe->failure || wqe->end_packet != next_ + 1 || !credits_.cover(*wqe) ||
        !may_start(*wqe) || !batch.admits_new_request())
      break;
    if (wqe->is_rd_atomic() ? !builder.add_rd_atomic(*wqe, psn_of(next_), 0)
                            : !builder.draft_only_packet(*wqe, psn_of(next_)))
      break;
    if (wqe->is_rd_atomic()) ++rd_atomics_outstanding_;
    ++next_;
    ++cursor_;
  }
  if (first == unacked_ && next_ > first && attempts_++ == 0) waiting_since_ = now_;
  sent_ = next_;
}

// A message with no credit waits for the ACKs that are still to come, since they may bring credits.
bool RcRequester::waits_for_credits(const SendWqe& wqe) {
  if (has_started(wqe) || credits_.cover(wqe) || !credits_.pauses_probes()) return false;
  if (next_ > unacked_) return true;
  const Time pause = credits_.pause_before_probing(wqe);
  if (pause == Time{}) return false;
  wait_for_receiver(pause);
  return true;
}

bool RcRequester::emit(SendWqe& wqe, RequestBuilder& builder) {
  const std::uint64_t start = next_;
  next_ += wqe.is_rd_atomic() ? emit_rd_atomic(wqe, builder) : emit_data(wqe, builder);
  if (next_ == start) return false;
  if (start == unacked_ && attempts_++ == 0) waiting_since_ = now_;
  if (start < sent_) {
    diagnostics_.count(Counter::kRetransmittedPackets,
                       wqe.is_rd_atomic() ? 1 : std::min(next_, sent_) - start);
  } else if (wqe.is_rd_atomic()) {
    ++rd_atomics_outstanding_;
  }
  sent_ = std::max(sent_, next_);
  if (next_ == wqe.end_packet) ++cursor_;
  return true;
}

void RcRequester::take_back(const PayloadReadFailure& unread, std::uint64_t sent_before) {
  move_next_to(unacked_ + unread.psn.since(psn_of(unacked_)));
  sent_ = std::max(sent_before, next_);
  if (next_ == unacked_) --attempts_;
  rd_atomics_outstanding_ = 0;
  for (std::size_t position = 0; position < sq_.size(); ++position) {
    if (sq_[position].is_rd_atomic() && has_started(sq_[position])) ++rd_atomics_outstanding_;
  }
  sq_[cursor_].fail_on(unread.error);
}

// A local WQE has no packets, and the cursor must not pass it.
void RcRequester::move_next_to(std::uint64_t packet) {
  next_ = packet;
  cursor_ = 0;
  while (cursor_ < sq_.size() && sq_[cursor_].first_packet < next_ && sq_[cursor_].end_packet <= next_)
    ++cursor_;
}

SendWqe* RcRequester::next_sendable() {
  if (cursor_ == sq_.size() && take_new_wqe() == nullptr) return nullptr;
  SendWqe& wqe = sq_[cursor_];
  if (wqe.failure || (cursor_ > 0 && is_probe(sq_[cursor_ - 1]))) return nullptr;
  const bool is_sendable = has_started(wqe) ? next_ < sendable_end(wqe) : may_start(wqe);
  return is_sendable ? &wqe : nullptr;
}

SendWqe* RcRequester::take_new_wqe() {
  SendWqe* wqe = state_.may_start_sends() ? sq_.take(path_, psn_of(assigned_)) : nullptr;
  if (wqe == nullptr) return nullptr;
  wqe->first_packet = assigned_;
  if (wqe->kind() != abi::OperationKind::kLocal) assigned_ += wire::packets_for(wqe->length, path_.mtu());
  wqe->end_packet = assigned_;
  credits_.number(*wqe);
  return wqe;
}

bool RcRequester::may_start(SendWqe& wqe) const {
  if (!state_.may_start_sends()) return false;
  // Earlier WQEs may have to be sent again, and would then find their keys changed.
  if (wqe.kind() == abi::OperationKind::kLocal) return cursor_ == 0;
  if (wqe.request.flags.has(abi::SendFlag::kFence) && rd_atomics_outstanding_ > 0) return false;
  if (!wqe.is_rd_atomic()) return true;
  if (attributes().initiator_depth == 0) {
    wqe.failure = {.status = abi::WcStatus::kLocalQpOperationError,
                   .reason = "max_rd_atomic is 0, so the QP can start no read or atomic"};
  }
  // A read takes all its PSNs at once, and the largest one takes half of all that there are.
  return rd_atomics_outstanding_ < attributes().initiator_depth &&
         wqe.end_packet - unacked_ <= wire::Psn::kHalfSpace;
}

// A message that has no credit is a probe until the peer has taken a receive for it. A send takes its receive
// with its first packet, and a write with its last.
bool RcRequester::is_probe(const SendWqe& wqe) const {
  return !credits_.cover(wqe) && (wqe.kind() != abi::OperationKind::kSend || wqe.first_packet >= unacked_);
}

std::uint64_t RcRequester::sendable_end(const SendWqe& wqe) const {
  return is_probe(wqe) && wqe.kind() == abi::OperationKind::kSend ? wqe.first_packet + 1 : wqe.end_packet;
}

std::uint64_t RcRequester::emit_data(SendWqe& wqe, RequestBuilder& builder) {
  const std::uint64_t count =
      std::min({sendable_end(wqe) - next_, room_in_window(), std::uint64_t{path_.room_in(builder.batch())}});
  return builder.draft(wqe, {.psn = psn_of(next_),
                             .first = static_cast<std::uint32_t>(next_ - wqe.first_packet),
                             .count = static_cast<std::uint32_t>(count)});
}

std::uint64_t RcRequester::emit_rd_atomic(SendWqe& wqe, RequestBuilder& builder) {
  const auto received = static_cast<std::uint32_t>((next_ - wqe.first_packet) * path_.mtu());
  return builder.add_rd_atomic(wqe, psn_of(next_), received) ? wqe.end_packet - next_ : 0;
}

void RcRequester::report_local_failure() {
  if (state_.is_in_error() || sq_.size() == 0 || (!state_.may_start_sends() && is_drained())) return;
  if (const std::optional<WqeFailure>& failure = oldest().failure) sq_.fail_oldest(*failure);
}

RequesterView RcRequester::view() const {
  return {.next_psn = psn_of(next_),
          .unacknowledged_psn = psn_of(unacked_),
          .acknowledged_packets = unacked_,
          .outstanding_packets = sent_ - unacked_,
          .largest_delivered = largest_delivered_,
          .outstanding_rd_atomics = rd_atomics_outstanding_,
          .attempts = attempts_,
          .waiting_since = waiting_since_,
          .retries_left = retries_left_,
          .rnr_retries_left = rnr_retries_left_,
          .has_had_rnr_nak = rnr_nak_packet_ == unacked_,
          .waits_for_receiver = waiting_ == Waiting::kForReceiver,
          .deadline = deadline_,
          .credits = credits_.left()};
}

ReceiveVerdict RcRequester::receive(const wire::Packet& response, Time now) {
  now_ = now;
  const std::uint64_t packet = unacked_ + response.psn().since(psn_of(unacked_));
  const wire::Family family = response.opcode().family();
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  if (packet >= sent_) {
    // A responder repeats its last ACK to announce new receives.
    const bool brings_credits =
        response.psn() + 1 == psn_of(unacked_) && family == wire::Family::kAcknowledge && syndrome.credits();
    if (!brings_credits) return {.drop = Counter::kDropStaleResponse};
    credits_.note_acknowledgement(syndrome);
    return {};
  }

  std::optional<Counter> drop;
  if (family != wire::Family::kReadResponse &&
      !wire::payload_bounds(response.opcode(), path_.mtu()).contains(response.payload.size())) {
    drop = Counter::kDropBadLength;
  } else if (family == wire::Family::kAcknowledge) {
    on_acknowledge(syndrome, packet);
  } else if (acknowledge_before(packet)) {
    on_rd_atomic_response(response);
  } else {
    drop = Counter::kDropOutOfSequenceResponse;
    on_implicit_nak();
  }
  if (response.opcode().has(wire::Extension::kAeth) && syndrome.kind() == wire::SyndromeKind::kAck)
    credits_.note_acknowledgement(syndrome);
  return {.drop = drop};
}

// Places the data of reads and atomics with one memory access, and completes those that it has reached.
[[gnu::flatten]] std::size_t RcRequester::receive_predicted(std::span<const wire::Packet> responses,
                                                            Time now) {
  memory::DmaBatch<Bytes, kBurstSize> writes;
  boost::container::static_vector<std::size_t, kBurstSize> ends;
  for (const wire::Packet& response : responses.first(std::min(responses.size(), sq_.size()))) {
    const SendWqe& wqe = sq_[ends.size()];
    const std::optional<Bytes> data = predicted_data(response, wqe, unacked_ + ends.size());
    // A CQ that overruns must stop the QP before the next response is placed.
    if (!data || !sq_.cq()->has_room(static_cast<std::uint32_t>(ends.size()) + 1) ||
        writes.add(sq_.pd(), wqe.buffer(), 0, *data, /*is_ordered=*/true))
      break;
    ends.push_back(writes.bytes());
  }
  if (ends.empty()) return 0;
  writes.take_back_to(ends.back());
  const std::size_t placed = writes.run().bytes;
  while (!ends.empty() && ends.back() > placed) ends.pop_back();

  now_ = now;
  const CompletionQueue::Batch together{*sq_.cq()};
  for (const wire::Packet& response : responses.first(ends.size())) {
    advance_to(unacked_ + 1);
    note_progress(unacked_ - 1);
    credits_.note_acknowledgement(response.headers.aeth.syndrome);
  }
  return ends.size();
}

std::optional<Bytes> RcRequester::predicted_data(const wire::Packet& response, const SendWqe& wqe,
                                                 std::uint64_t packet) const {
  if (response.psn() != psn_of(packet) || packet >= sent_ || wqe.first_packet != packet ||
      wqe.end_packet != packet + 1 || wqe.failure ||
      response.headers.aeth.syndrome.kind() != wire::SyndromeKind::kAck)
    return std::nullopt;
  const wire::Family family = response.opcode().family();
  if (wqe.request.opcode == abi::SendOpcode::kRead && family == wire::Family::kReadResponse &&
      response.payload.size() == wqe.length)
    return response.payload;
  if (wqe.kind() == abi::OperationKind::kAtomic && family == wire::Family::kAtomicAcknowledge &&
      response.payload.empty())
    return std::as_bytes(std::span{&response.headers.atomic_ack.original, 1});
  return std::nullopt;
}

void RcRequester::end_burst() {
  if (state_.is_in_error() || sq_.size() == 0) return;
  if (const auto error = staged_.place().error) oldest().fail_on(*error);
  report_local_failure();
}

void RcRequester::expire() {
  if (waiting_ == Waiting::kForReceiver) {
    rewind();
    return;
  }
  if (probe_at_ < deadline_) return send_loss_probe();
  diagnostics_.count(Counter::kAckTimeouts);
  ++timeouts_in_a_row_;
  // A QP all of whose packets are dropped gets no CNP, and would go on feeding the congestion.
  path_.slow_down(deadline_);
  retry("no response came");
}

void RcRequester::postpone_timeout(Time now) {
  // A timeout of microseconds would otherwise have the daemon do little but look at it again.
  constexpr Time kLeastPostponement = std::chrono::milliseconds{1};
  if (adaptive_ && probe_at_ < deadline_) {
    adaptive_->back_off();
    probe_at_ = now + adaptive_->probe_interval();
    return;
  }
  deadline_ = now + std::max(ack_timeout(), kLeastPostponement);
  probe_at_ = std::max(probe_at_, deadline_);
}

// Soft-RoCE and hardware drop everything after a gap in silence, so only the oldest packet is sure of an
// answer.
void RcRequester::send_loss_probe() {
  diagnostics_.count(Counter::kLossProbes);
  if (adaptive_) adaptive_->start_probe(next_);
  move_next_to(unacked_);
  probe_at_ = kNever;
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
    diagnostics_.count(Counter::kSequenceNaksReceived);
    // Soft-RoCE follows an RNR NAK with this one, which can arrive after a short RNR delay has passed.
    if (packet == rnr_nak_packet_) return;
    // If nothing has been sent again since the last rewind, this NAK brings no news.
    if (next_ > unacked_) retry("the peer expects another PSN");
  } else if (packet < oldest().end_packet) {
    const WqeFailure failure = failure_for(code);
    fail_oldest(failure.status, failure.reason);
  } else {
    on_implicit_nak();
  }
}

void RcRequester::on_receiver_not_ready(std::uint8_t timer, std::uint64_t packet) {
  diagnostics_.count(Counter::kRnrNaksReceived);
  if (!acknowledge_before(packet)) {
    on_implicit_nak();
    return;
  }
  rnr_nak_packet_ = packet;
  credits_.note_receiver_not_ready(wire::rnr_delay(timer));
  if (waiting_ == Waiting::kForReceiver) return;
  if (rnr_retries_left_ == 0) {
    fail_oldest(abi::WcStatus::kRnrRetryExceeded,
                fmt::format("the peer has no receive posted, and rnr_retry is {}", attributes().rnr_retry));
    return;
  }
  if (rnr_retries_left_ != kRetryRnrForever) --rnr_retries_left_;
  // Each loss probe draws an RNR NAK of its own. The wait outlasts those, so that they use no retry.
  const Time for_probes =
      adaptive_ && adaptive_->is_probing() ? std::min(adaptive_->probe_interval(), ack_timeout()) : Time{};
  rewind();
  wait_for_receiver(std::max<Time>(wire::rnr_delay(timer), for_probes));
}

void RcRequester::wait_for_receiver(Time delay) {
  waiting_ = Waiting::kForReceiver;
  deadline_ = now_ + delay;
  probe_at_ = kNever;
}

void RcRequester::on_rd_atomic_response(const wire::Packet& response) {
  const SendWqe& wqe = oldest();
  const wire::Family family = response.opcode().family();
  const bool is_expected =
      wqe.is_rd_atomic() &&
      family == wire::response_family(rd_atomic_opcode(path_.service(), wqe.request.opcode).family());
  if (!is_expected || response.headers.aeth.syndrome.kind() != wire::SyndromeKind::kAck) {
    fail_oldest(abi::WcStatus::kBadResponse, fmt::format("the peer answered with {}", response.headers));
  } else if (family == wire::Family::kReadResponse) {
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
  const std::uint32_t expected =
      wire::payload_size_at(length, path_.mtu(), static_cast<std::uint32_t>(unacked_ - wqe.first_packet));
  if (response.payload.size() != expected) {
    fail_oldest(abi::WcStatus::kLocalLengthError,
                fmt::format("a response has {} bytes and not {}: do the path MTUs differ?",
                            response.payload.size(), expected));
    return;
  }
  if (const auto error = staged_.add(sq_.pd(), wqe.buffer(), response.payload)) {
    wqe.fail_on(*error);
    return report_local_failure();
  }
  if (is_last) {
    if (const auto error = staged_.place().error) wqe.fail_on(*error);
    if (!wqe.failure && wqe.request.opcode == abi::SendOpcode::kReadWithInvalidate) {
      if (const auto error = sq_.pd().invalidate(wqe.sges.front().key, serial_, /*is_remote=*/false))
        wqe.fail_to_change_key(*error);
    }
    if (wqe.failure) return report_local_failure();
    staged_.start_message();
  }
  advance_to(unacked_ + 1);
  note_progress(unacked_ - 1);
}

void RcRequester::accept_atomic_response(const wire::Packet& response) {
  const std::uint64_t original = response.headers.atomic_ack.original;
  if (const auto error = sq_.pd().write(oldest().buffer(), std::as_bytes(std::span{&original, 1})).error) {
    oldest().fail_on(*error);
    report_local_failure();
    return;
  }
  advance_to(unacked_ + 1);
  note_progress(unacked_ - 1);
}

/// Any response acknowledges the sends and writes before it. It cannot acknowledge a read or an atomic,
/// whose data only their own responses bring, so this stops at one and returns false.
[[gnu::flatten]] bool RcRequester::acknowledge_before(std::uint64_t packet) {
  const std::uint64_t from = unacked_;
  if (from >= packet) return true;
  const CompletionQueue::Batch together{*sq_.cq()};
  while (unacked_ < packet && !oldest().is_rd_atomic()) advance_to(std::min(packet, oldest().end_packet));
  if (unacked_ > from) note_progress(from);
  return unacked_ == packet;
}

void RcRequester::advance_to(std::uint64_t packet) {
  const SendWqe& wqe = oldest();
  unacked_ = packet;
  largest_delivered_ = std::max(largest_delivered_, std::min(wqe.length, path_.mtu()));
  if (unacked_ < wqe.end_packet) return;
  if (wqe.is_rd_atomic()) --rd_atomics_outstanding_;
  if (cursor_ > 0) --cursor_;
  credits_.note_completed(wqe);
  sq_.complete_oldest(abi::WcStatus::kSuccess);
}

void RcRequester::note_progress(std::uint64_t from) {
  if (adaptive_) follow_progress(*adaptive_, from);
  next_ = std::max(next_, unacked_);
  attempts_ = sent_ > unacked_ ? 1 : 0;
  waiting_since_ = now_;
  refill_retries();
  recovering_ = false;
  restart_timer();
}

// If the answer to a probe covers more than the probe, the peer has had later packets too, and there is no
// need to send them again. Otherwise the probe has filled a gap, and the peer has dropped what came after it.
[[gnu::noinline]] void RcRequester::follow_progress(AdaptiveRecovery& adaptive, std::uint64_t from) {
  if (adaptive.is_probing() && unacked_ > next_) {
    move_next_to(std::max(unacked_, adaptive.next_before_probe()));
  } else if (adaptive.is_probing() && next_ < adaptive.next_before_probe()) {
    adaptive.note_loss();
  }
  adaptive.note_progress(unacked_, unacked_ - from, now_);
}

void RcRequester::refill_retries() {
  timeouts_in_a_row_ = 0;
  retries_left_ = attributes().retry_count;
  rnr_retries_left_ = attributes().rnr_retry;
}

void RcRequester::on_new_path() {
  refill_retries();
  if (next_ > unacked_ || awaits_response()) rewind();
}

void RcRequester::on_implicit_nak() {
  if (recovering_) return;
  diagnostics_.count(Counter::kImplicitNaks);
  retry("the response to a read or atomic was lost");
}

void RcRequester::retry(std::string_view cause) {
  if (retries_left_ == 0 && attributes().migration_state == abi::MigrationState::kArmed) {
    state_.migrate();
    return on_new_path();
  }
  if (retries_left_ == 0) {
    fail_oldest(abi::WcStatus::kRetryExceeded,
                fmt::format("{} (PSN {} to QP {} at {}), and retry_cnt is {}", cause, psn_of(unacked_),
                            path_.dest_qp(), path_.route().destination, attributes().retry_count));
    return;
  }
  --retries_left_;
  if (adaptive_) adaptive_->note_loss();
  rewind();
}

void RcRequester::rewind() {
  move_next_to(unacked_);
  recovering_ = true;
  if (adaptive_) adaptive_->note_rewind();
  restart_timer();
}

/// The timer only runs for packets that have really left, so a busy port uses up no retries.
void RcRequester::restart_timer() {
  const bool runs = next_ > unacked_ && attributes().timeout != 0;
  waiting_ = runs ? Waiting::kForResponse : Waiting::kForNothing;
  deadline_ = runs ? now_ + ack_timeout() : kNever;
  probe_at_ = runs && adaptive_ ? now_ + adaptive_->probe_interval() : kNever;
}

Time RcRequester::ack_timeout() const {
  const Tuning& tuning = path_.port().tuning;
  const unsigned doublings = tuning.backs_off ? timeouts_in_a_row_ : 0;
  return wire::ack_timeout(std::max(attributes().timeout, tuning.min_ack_timeout)) * (1U << doublings);
}

void RcRequester::fail_oldest(abi::WcStatus status, std::string reason) {
  sq_.fail_oldest({.status = status, .reason = std::move(reason)});
}

}  // namespace rocemu::transport
