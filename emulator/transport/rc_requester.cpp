#include "emulator/transport/rc_requester.hpp"

namespace rocemu::transport {

RcRequester::RcRequester(QpContext& qp)
    : qp_{qp},
      first_psn_{qp.attributes.send_psn},
      retries_left_{qp.attributes.retry_count},
      rnr_retries_left_{qp.attributes.rnr_retry} {}

void RcRequester::transmit(FrameBatch& batch, Time now) {
  if (waiting_ == Waiting::kForReceiver) return;
  now_ = now;
  while (batch.room() > 0 && next_ - unacked_ < kWindow) {
    SendWork* work = next_sendable();
    if (work == nullptr) break;

    const std::uint64_t start = next_;
    next_ += work->is_fetch() ? emit_fetch(*work, batch) : emit_data(*work, batch);
    if (start < sent_) {
      qp_.counters.add(Counter::kRetransmittedPackets, work->is_fetch() ? 1 : std::min(next_, sent_) - start);
    } else if (work->is_fetch()) {
      ++fetches_outstanding_;
    }
    sent_ = std::max(sent_, next_);
    if (next_ == work->end_packet) ++cursor_;
  }
  if (waiting_ == Waiting::kForNothing) restart_timer();
  report_local_failure();
}

SendWork* RcRequester::next_sendable() {
  if (cursor_ == qp_.send_queue.size() && !take_new_work()) return nullptr;
  SendWork& work = qp_.send_queue[cursor_];
  const bool has_started = work.first_packet < sent_;
  return !work.failure && (has_started || may_start(work)) ? &work : nullptr;
}

bool RcRequester::take_new_work() {
  SendWork* work = qp_.send_queue.take();
  if (work == nullptr) return false;
  work->first_packet = assigned_;
  work->end_packet = assigned_ += wire::packets_for(work->length, qp_.mtu());
  if (!work->failure && work->is_fetch() && qp_.attributes.initiator_depth == 0) {
    work->failure = {.status = abi::Status::kLocalQpOperationError,
                     .reason = "max_rd_atomic is 0, so the QP can start no read or atomic"};
  }
  return true;
}

bool RcRequester::may_start(const SendWork& work) const {
  if (work.request.flags.has(abi::SendFlag::kFence) && fetches_outstanding_ > 0) return false;
  if (!work.is_fetch()) return true;
  // A read takes all its PSNs at once, and the largest one takes half of all that there are.
  return fetches_outstanding_ < qp_.attributes.initiator_depth &&
         work.end_packet - unacked_ <= wire::Psn::kHalfSpace;
}

std::uint64_t RcRequester::emit_data(SendWork& work, FrameBatch& batch) {
  const std::uint64_t count =
      std::min({work.end_packet - next_, kWindow - (next_ - unacked_), std::uint64_t{batch.room()}});
  const DataRun run{.psn = psn_of(next_),
                    .first = static_cast<std::uint32_t>(next_ - work.first_packet),
                    .count = static_cast<std::uint32_t>(count)};
  return emit_data_packets(qp_, work, qp_.route, run, batch);
}

std::uint64_t RcRequester::emit_fetch(const SendWork& work, FrameBatch& batch) {
  const abi::SendRequest& request = work.request;
  wire::TransportHeaders headers = qp_.headers_for({}, psn_of(next_));
  headers.bth.ack_request = true;
  if (request.opcode == abi::SendOpcode::kRead) {
    // A resumed read asks only for what is still missing.
    const auto received = static_cast<std::uint32_t>((next_ - work.first_packet) * qp_.mtu());
    headers.bth.opcode = {wire::Service::kRc, wire::Operation::kReadRequest};
    headers.reth = {
        .address = request.remote_address + received, .rkey = request.rkey, .length = work.length - received};
  } else {
    const bool swaps = request.opcode == abi::SendOpcode::kCompareSwap;
    headers.bth.opcode = {wire::Service::kRc,
                          swaps ? wire::Operation::kCompareSwap : wire::Operation::kFetchAdd};
    headers.atomic = {.address = request.remote_address,
                      .rkey = request.rkey,
                      .swap_or_add = swaps ? request.swap : request.compare_or_add,
                      .compare = swaps ? request.compare_or_add : 0};
  }
  batch.add(qp_.route, headers);
  return work.end_packet - next_;
}

void RcRequester::report_local_failure() {
  if (qp_.is_in_error() || qp_.send_queue.size() == 0) return;
  if (const std::optional<WorkFailure>& failure = oldest().failure) qp_.fail_oldest_send(*failure);
}

}  // namespace rocemu::transport
