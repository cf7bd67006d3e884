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
    SendWork* work = next_sendable();
    if (work == nullptr || waits_for_credits(*work)) break;
    if (work->kind() == abi::OperationKind::kLocal) {
      if (do_local_work(qp_, local_budget)) continue;
      break;
    }

    if ((next_ == sent_ && !batch.admits_new_request()) || !emit(*work, batch)) break;
  }
  if (const std::optional<Unread> unread = batch.fill()) take_back(*unread, sent_before);
  if (waiting_ == Waiting::kForNothing) restart_timer();
  report_local_failure();
}

// The ACKs that are still to come may bring some.
bool RcRequester::waits_for_credits(const SendWork& work) {
  if (has_started(work) || credits_.cover(work) || !credits_.is_wary()) return false;
  if (next_ > unacked_) return true;
  const Time pause = credits_.pause_before_probing(work);
  if (pause == Time{}) return false;
  waiting_ = Waiting::kForReceiver;
  deadline_ = now_ + pause;
  return true;
}

bool RcRequester::emit(SendWork& work, FrameBatch& batch) {
  const std::uint64_t start = next_;
  next_ += work.is_fetch() ? emit_fetch(work, batch) : emit_data(work, batch);
  if (next_ == start) return false;
  if (start == unacked_ && attempts_++ == 0) waiting_since_ = now_;
  if (start < sent_) {
    qp_.count(Counter::kRetransmittedPackets, work.is_fetch() ? 1 : std::min(next_, sent_) - start);
  } else if (work.is_fetch()) {
    ++fetches_outstanding_;
  }
  sent_ = std::max(sent_, next_);
  if (next_ == work.end_packet) ++cursor_;
  return true;
}

void RcRequester::take_back(const Unread& unread, std::uint64_t sent_before) {
  next_ = unacked_ + unread.psn.since(psn_of(unacked_));
  sent_ = std::max(sent_before, next_);
  if (next_ == unacked_) --attempts_;
  cursor_ = fetches_outstanding_ = 0;
  for (std::size_t position = 0; position < qp_.send_queue.size(); ++position) {
    const SendWork& work = qp_.send_queue[position];
    if (work.is_fetch() && has_started(work)) ++fetches_outstanding_;
    if (work.end_packet <= next_) ++cursor_;
  }
  qp_.send_queue[cursor_].fail_on(unread.fault);
}

SendWork* RcRequester::next_sendable() {
  if (cursor_ == qp_.send_queue.size() && !take_new_work()) return nullptr;
  SendWork& work = qp_.send_queue[cursor_];
  if (work.failure || (cursor_ > 0 && is_probe(qp_.send_queue[cursor_ - 1]))) return nullptr;
  const bool is_sendable = has_started(work) ? next_ < sendable_end(work) : may_start(work);
  return is_sendable ? &work : nullptr;
}

bool RcRequester::take_new_work() {
  SendWork* work = qp_.may_start_sends() ? qp_.take_send() : nullptr;
  if (work == nullptr) return false;
  work->first_packet = assigned_;
  if (work->kind() != abi::OperationKind::kLocal) assigned_ += wire::packets_for(work->length, qp_.mtu());
  work->end_packet = assigned_;
  credits_.number(*work);
  return true;
}

bool RcRequester::may_start(SendWork& work) const {
  if (!qp_.may_start_sends()) return false;
  // Earlier work may have to be sent again, and would then find its keys changed.
  if (work.kind() == abi::OperationKind::kLocal) return cursor_ == 0;
  if (work.request.flags.has(abi::SendFlag::kFence) && fetches_outstanding_ > 0) return false;
  if (!work.is_fetch()) return true;
  if (qp_.attributes.initiator_depth == 0) {
    work.failure = {.status = abi::Status::kLocalQpOperationError,
                    .reason = "max_rd_atomic is 0, so the QP can start no read or atomic"};
  }
  // A read takes all its PSNs at once, and the largest one takes half of all that there are.
  return fetches_outstanding_ < qp_.attributes.initiator_depth &&
         work.end_packet - unacked_ <= wire::Psn::kHalfSpace;
}

// A send takes its receive with its first packet, and a write with its last.
bool RcRequester::is_probe(const SendWork& work) const {
  return !credits_.cover(work) && (work.kind() != abi::OperationKind::kSend || work.first_packet >= unacked_);
}

std::uint64_t RcRequester::sendable_end(const SendWork& work) const {
  return is_probe(work) && work.kind() == abi::OperationKind::kSend ? work.first_packet + 1 : work.end_packet;
}

std::uint64_t RcRequester::emit_data(SendWork& work, FrameBatch& batch) {
  const std::uint64_t count =
      std::min({sendable_end(work) - next_, kWindow - (next_ - unacked_), std::uint64_t{qp_.room_in(batch)}});
  const DataRun run{.psn = psn_of(next_),
                    .first = static_cast<std::uint32_t>(next_ - work.first_packet),
                    .count = static_cast<std::uint32_t>(count)};
  return draft_data_packets(qp_, work, qp_.route, run, batch);
}

std::uint64_t RcRequester::emit_fetch(SendWork& work, FrameBatch& batch) {
  const auto received = static_cast<std::uint32_t>((next_ - work.first_packet) * qp_.mtu());
  return emit_fetch_request(qp_, work, psn_of(next_), received, batch) ? work.end_packet - next_ : 0;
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
          .outstanding_fetches = fetches_outstanding_,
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
