#include "emulator/core/transport/rc_requester.hpp"

namespace rocemu::transport {

RcRequester::RcRequester(QpContext& qp)
    : qp_{qp},
      first_psn_{qp.attributes.send_psn},
      retries_left_{qp.attributes.retry_count},
      rnr_retries_left_{qp.attributes.rnr_retry} {}

void RcRequester::transmit(FrameBatch& batch, Time now) {
  if (waiting_ == Waiting::kForReceiver) return;
  now_ = now;
  const std::uint64_t sent_before = sent_;
  for (std::size_t local_budget = kBurstSize; next_ - unacked_ < kWindow && qp_.room_in(batch) > 0;) {
    SendWqe* wqe = next_sendable();
    if (wqe == nullptr || waits_for_credits(*wqe)) break;
    if (wqe->kind() == abi::OperationKind::kLocal) {
      if (do_local_work(qp_, local_budget)) continue;
      break;
    }

    if ((next_ == sent_ && !batch.admits_new_request()) || !emit(*wqe, batch)) break;
  }
  if (const std::optional<Unread> unread = batch.fill()) take_back(*unread, sent_before);
  if (waiting_ == Waiting::kForNothing) restart_timer();
  report_local_failure();
}

// The ACKs that are still to come may bring some.
bool RcRequester::waits_for_credits(const SendWqe& wqe) {
  if (has_started(wqe) || credits_.cover(wqe) || !credits_.is_wary()) return false;
  if (next_ > unacked_) return true;
  const Time pause = credits_.pause_before_probing(wqe);
  if (pause == Time{}) return false;
  waiting_ = Waiting::kForReceiver;
  deadline_ = now_ + pause;
  return true;
}

bool RcRequester::emit(SendWqe& wqe, FrameBatch& batch) {
  const std::uint64_t start = next_;
  next_ += wqe.is_rd_atomic() ? emit_rd_atomic(wqe, batch) : emit_data(wqe, batch);
  if (next_ == start) return false;
  if (start == unacked_ && attempts_++ == 0) waiting_since_ = now_;
  if (start < sent_) {
    qp_.count(Counter::kRetransmittedPackets, wqe.is_rd_atomic() ? 1 : std::min(next_, sent_) - start);
  } else if (wqe.is_rd_atomic()) {
    ++rd_atomics_outstanding_;
  }
  sent_ = std::max(sent_, next_);
  if (next_ == wqe.end_packet) ++cursor_;
  return true;
}

void RcRequester::take_back(const Unread& unread, std::uint64_t sent_before) {
  next_ = unacked_ + unread.psn.since(psn_of(unacked_));
  sent_ = std::max(sent_before, next_);
  if (next_ == unacked_) --attempts_;
  cursor_ = rd_atomics_outstanding_ = 0;
  for (std::size_t position = 0; position < qp_.send_queue.size(); ++position) {
    const SendWqe& wqe = qp_.send_queue[position];
    if (wqe.is_rd_atomic() && has_started(wqe)) ++rd_atomics_outstanding_;
    if (wqe.end_packet <= next_) ++cursor_;
  }
  qp_.send_queue[cursor_].fail_on(unread.error);
}

SendWqe* RcRequester::next_sendable() {
  if (cursor_ == qp_.send_queue.size() && !take_new_work()) return nullptr;
  SendWqe& wqe = qp_.send_queue[cursor_];
  if (wqe.failure || (cursor_ > 0 && is_probe(qp_.send_queue[cursor_ - 1]))) return nullptr;
  const bool is_sendable = has_started(wqe) ? next_ < sendable_end(wqe) : may_start(wqe);
  return is_sendable ? &wqe : nullptr;
}

bool RcRequester::take_new_work() {
  SendWqe* wqe = qp_.may_start_sends() ? qp_.take_send() : nullptr;
  if (wqe == nullptr) return false;
  wqe->first_packet = assigned_;
  if (wqe->kind() != abi::OperationKind::kLocal) assigned_ += wire::packets_for(wqe->length, qp_.mtu());
  wqe->end_packet = assigned_;
  credits_.number(*wqe);
  return true;
}

bool RcRequester::may_start(SendWqe& wqe) const {
  if (!qp_.may_start_sends()) return false;
  // Earlier work may have to be sent again, and would then find its keys changed.
  if (wqe.kind() == abi::OperationKind::kLocal) return cursor_ == 0;
  if (wqe.request.flags.has(abi::SendFlag::kFence) && rd_atomics_outstanding_ > 0) return false;
  if (!wqe.is_rd_atomic()) return true;
  if (qp_.attributes.initiator_depth == 0) {
    wqe.failure = {.status = abi::WcStatus::kLocalQpOperationError,
                   .reason = "max_rd_atomic is 0, so the QP can start no read or atomic"};
  }
  // A read takes all its PSNs at once, and the largest one takes half of all that there are.
  return rd_atomics_outstanding_ < qp_.attributes.initiator_depth &&
         wqe.end_packet - unacked_ <= wire::Psn::kHalfSpace;
}

// A send takes its receive with its first packet, and a write with its last.
bool RcRequester::is_probe(const SendWqe& wqe) const {
  return !credits_.cover(wqe) && (wqe.kind() != abi::OperationKind::kSend || wqe.first_packet >= unacked_);
}

std::uint64_t RcRequester::sendable_end(const SendWqe& wqe) const {
  return is_probe(wqe) && wqe.kind() == abi::OperationKind::kSend ? wqe.first_packet + 1 : wqe.end_packet;
}

std::uint64_t RcRequester::emit_data(SendWqe& wqe, FrameBatch& batch) {
  const std::uint64_t count =
      std::min({sendable_end(wqe) - next_, kWindow - (next_ - unacked_), std::uint64_t{qp_.room_in(batch)}});
  const DataRun run{.psn = psn_of(next_),
                    .first = static_cast<std::uint32_t>(next_ - wqe.first_packet),
                    .count = static_cast<std::uint32_t>(count)};
  return draft_data_packets(qp_, wqe, qp_.route, run, batch);
}

std::uint64_t RcRequester::emit_rd_atomic(SendWqe& wqe, FrameBatch& batch) {
  const auto received = static_cast<std::uint32_t>((next_ - wqe.first_packet) * qp_.mtu());
  return emit_rd_atomic_request(qp_, wqe, psn_of(next_), received, batch) ? wqe.end_packet - next_ : 0;
}

void RcRequester::report_local_failure() {
  if (qp_.is_in_error() || qp_.send_queue.size() == 0 || (!qp_.may_start_sends() && is_drained())) return;
  if (const std::optional<WorkFailure>& failure = oldest().failure) qp_.fail_oldest_send(*failure);
}

RequesterView RcRequester::view() const {
  return {.next_psn = psn_of(next_),
          .unacknowledged_psn = psn_of(unacked_),
          .acknowledged_packets = unacked_,
          .outstanding_packets = sent_ - unacked_,
          .largest_passed = largest_passed_,
          .outstanding_rd_atomics = rd_atomics_outstanding_,
          .attempts = attempts_,
          .waiting_since = waiting_since_,
          .retries_left = retries_left_,
          .rnr_retries_left = rnr_retries_left_,
          .is_refused_for_receive = not_received_ == unacked_,
          .waits_for_receiver = waiting_ == Waiting::kForReceiver,
          .deadline = deadline_,
          .credits = credits_.left()};
}

}  // namespace rocemu::transport
