#include "emulator/core/transport/rc_responder.hpp"

#include <mutex>

namespace rocemu::transport {

using wire::Family;
using wire::NakCode;
using wire::Syndrome;

namespace {

abi::Sge sge_of(const wire::Reth& reth) {
  return {.address = reth.address, .length = reth.length, .key = reth.rkey};
}

/// An atomic is a read and then a write. Two devices can have one word registered and run on two threads, so
/// all the devices of a process take turns at it.
std::mutex& atomics_mutex() {
  static std::mutex mutex;
  return mutex;
}

abi::Sge target_of(const wire::Packet& request) {
  const wire::AtomicEth& atomic = request.headers.atomic;
  if (request.opcode().family() != Family::kAtomic) return sge_of(request.headers.reth);
  return {.address = atomic.address, .length = wire::kAtomicSize, .key = atomic.rkey};
}

Rejection denial(const wire::Packet& request, abi::Flags<abi::Access> rights, memory::AccessError error) {
  return {.cause = Cause::kRemoteAccess,
          .psn = request.psn(),
          .error = error,
          .target = target_of(request),
          .rights = rights};
}

}  // namespace

void RcResponder::receive(const wire::Packet& request) {
  if (request.psn() == expected_) {
    awaiting_retry_ = false;
    if (const Outcome rejection = execute(request)) reject(*rejection);
  } else if (request.psn().is_behind(expected_)) {
    answer_duplicate(request);
  } else {
    report_gap();
  }
}

void RcResponder::end_burst() {
  if (const Outcome rejection = message_.place()) fail(*rejection, qp_.holds_receive);
  // Between messages, what happens to that SRQ's CQ is no concern of this QP.
  if (qp_.selected_srq != 0 && !message_.in_progress() && !qp_.holds_receive) qp_.select_srq(0);
}

bool RcResponder::select_srq(const wire::Packet& request) {
  const std::uint32_t number = request.headers.xrceth.srq_number;
  return message_.in_progress() ? number != 0 && number == qp_.selected_srq : qp_.select_srq(number);
}

RcResponder::Outcome RcResponder::execute(const wire::Packet& request) {
  if (qp_.arrival.forced) return Rejection{.cause = *qp_.arrival.forced, .psn = request.psn()};
  if (request.opcode().has(wire::Extension::kXrcEth) && !select_srq(request))
    return Rejection{.cause = Cause::kUnknownSrq,
                     .psn = request.psn(),
                     .target = {.key = request.headers.xrceth.srq_number}};
  const Family family = request.opcode().family();
  if (family == Family::kSend || family == Family::kWrite) return execute_data(request);
  if (const Outcome rejection = message_.place()) return rejection;
  switch (family) {
    case Family::kReadRequest: return execute_read(request);
    case Family::kAtomic: return execute_atomic(request);
    case Family::kAtomicWrite: return execute_atomic_write(request);
    case Family::kFlush: return execute_flush(request);
    default: return Rejection{.cause = Cause::kUnsupportedOpcode, .psn = request.psn()};
  }
}

RcResponder::Outcome RcResponder::execute_data(const wire::Packet& request) {
  if (const Outcome rejection = message_.accept(request)) return rejection;
  expected_ = expected_ + 1;
  if (request.opcode().ends_message()) ++msn_;
  fetched_last_ = false;
  ack_psn_ = request.psn();
  ack_due_ = ack_due_ || request.headers.bth.ack_request;
  return std::nullopt;
}

RcResponder::Outcome RcResponder::admit_rd_atomic(const wire::Packet& request,
                                                  abi::Flags<abi::Access> rights) const {
  const auto reject = [&](Cause cause, std::uint64_t limit = 0) {
    return Rejection{
        .cause = cause, .psn = request.psn(), .target = target_of(request), .rights = rights, .limit = limit};
  };
  const wire::TransportHeaders& headers = request.headers;
  const bool has_word = request.opcode().family() == Family::kAtomicWrite;
  if (message_.in_progress()) return reject(Cause::kOpcodeOutOfOrder);
  if (!rights.without(qp_.attributes.access).empty()) return reject(Cause::kNotEnabled);
  if (!replies_.has_room()) return reject(Cause::kTooManyRdAtomics, qp_.attributes.responder_resources);
  const bool has_legal_length =
      has_word ? request.payload.size() == wire::kAtomicSize && headers.reth.length == wire::kAtomicSize
               : request.payload.empty() && headers.reth.length <= wire::kMaxMessageSize;
  if (!has_legal_length) return reject(Cause::kBadLength);
  if ((has_word ? headers.reth.address : headers.atomic.address) % wire::kAtomicSize != 0)
    return reject(Cause::kMisalignedAtomic);
  return std::nullopt;
}

void RcResponder::accept_rd_atomic(const wire::Packet& request, Counter counter, std::uint64_t original) {
  expected_ = expected_ + replies_.add(request, ++msn_, original);
  ack_due_ = false;  // The response acknowledges everything before it.
  fetched_last_ = true;
  qp_.count(counter);
}

RcResponder::Outcome RcResponder::execute_read(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteRead};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  if (const auto error = qp_.pd->check(qp_.remote_buffer(sge_of(request.headers.reth), kRight)))
    return denial(request, kRight, *error);
  accept_rd_atomic(request, Counter::kReadsServed);
  return std::nullopt;
}

RcResponder::Outcome RcResponder::execute_atomic(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteAtomic};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  const wire::AtomicEth& atomic = request.headers.atomic;
  const abi::Sge word = target_of(request);
  const memory::SgList target = qp_.remote_buffer(word, kRight);

  std::uint64_t original = 0;
  const std::scoped_lock lock{atomics_mutex()};
  auto error = qp_.pd->read(target, std::as_writable_bytes(std::span{&original, 1})).error;
  const std::uint64_t result = wire::atomic_result(request.opcode().operation(), atomic, original);
  if (!error && result != original) error = qp_.pd->write(target, std::as_bytes(std::span{&result, 1})).error;
  if (error) return denial(request, kRight, *error);
  accept_rd_atomic(request, Counter::kAtomicsServed, original);
  return std::nullopt;
}

// Unlike a plain write, whose last byte lands apart, it is placed with one access.
RcResponder::Outcome RcResponder::execute_atomic_write(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteWrite};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  const std::scoped_lock lock{atomics_mutex()};
  if (const auto error =
          qp_.pd->write(qp_.remote_buffer(sge_of(request.headers.reth), kRight), request.payload).error)
    return denial(request, kRight, *error);
  accept_rd_atomic(request, Counter::kAtomicWritesServed);
  return std::nullopt;
}

// Each earlier write is in memory by now, so only the checks are left to do.
RcResponder::Outcome RcResponder::execute_flush(const wire::Packet& request) {
  using wire::Feth;
  const Feth& feth = request.headers.feth;
  if (feth.scope > Feth::kWholeRegion || feth.placement == 0 ||
      feth.placement > (Feth::kGlobal | Feth::kPersistent))
    return Rejection{.cause = Cause::kBadFlush, .psn = request.psn()};
  abi::Flags<abi::Access> rights;
  rights.set(abi::Access::kFlushGlobal, (feth.placement & Feth::kGlobal) != 0);
  rights.set(abi::Access::kFlushPersistent, (feth.placement & Feth::kPersistent) != 0);
  if (const Outcome rejection = admit_rd_atomic(request, rights)) return rejection;

  const abi::Sge range = sge_of(request.headers.reth);
  const auto error = qp_.pd->translate(range, qp_.remote_buffer(range, rights)).error;
  if (error && (error != memory::AccessError::kOutOfRange || feth.scope == Feth::kRange))
    return denial(request, rights, *error);
  accept_rd_atomic(request, Counter::kFlushesServed);
  return std::nullopt;
}

// The first answer may have been lost. A read is read again, but running anything else again would
// apply it twice, so it is only answered.
void RcResponder::answer_duplicate(const wire::Packet& request) {
  qp_.count(Counter::kDuplicateRequests);
  const Family family = request.opcode().family();
  if (family == Family::kSend || family == Family::kWrite) {
    // Linux's soft-RoCE takes a plain ACK with the PSN of a read or atomic for its response, and
    // completes it without the data.
    if (fetched_last_) ack_psn_ = request.psn();
    ack_due_ = true;
  } else if (family == Family::kUndefined || !replies_.repeat(request)) {
    qp_.count(Counter::kDropForgottenDuplicate);
  }
}

void RcResponder::report_gap() {
  qp_.count(Counter::kOutOfSequenceRequests);
  if (!awaiting_retry_) queue_nak(expected_, Syndrome::nak(NakCode::kSequenceError));
}

void RcResponder::reject(const Rejection& rejection) {
  if (rejection.cause == Cause::kNoReceive) {
    qp_.count(Counter::kRnrNaksSent);
    qp_.has_forced_rnr = qp_.arrival.forced.has_value();
    queue_nak(rejection.psn, Syndrome::receiver_not_ready(qp_.attributes.min_rnr_timer));
    return;
  }
  // A NAK vouches for the packets before it, so those are placed first; and they may be what fails.
  fail(message_.place().value_or(rejection), qp_.holds_receive);
}

void RcResponder::fail(const Rejection& rejection, bool used_receive) {
  const Consequence consequence = consequence_of(rejection.cause);
  qp_.count(counter_of(rejection));
  msn_ -= static_cast<std::uint32_t>(message_.unplaced());
  queue_nak(rejection.psn, Syndrome::nak(consequence.nak));
  // A program's memory goes a moment before its QPs. On hardware its peer only ever meets silence.
  if (rejection.error == memory::AccessError::kClientGone) nak_.reset();

  const bool is_first_failure = !qp_.is_in_error();
  if (is_first_failure) {
    failed_qp_ = true;
    qp_.fail({.reason = describe(rejection),
              .rejection = rejection,
              .is_injected = rejection.cause == Cause::kForced});
  }
  bool has_told = false;
  if (message_.unplaced() > 0) {
    has_told = message_.fail_unplaced(consequence.receive_status.value_or(abi::WcStatus::kFlushed));
  } else if (is_first_failure && used_receive && consequence.receive_status) {
    qp_.fail_receive(*consequence.receive_status);
    has_told = true;
  }
  if (is_first_failure && !has_told) qp_.raise(consequence.event);
}

void RcResponder::queue_nak(wire::Psn psn, Syndrome syndrome) {
  nak_ = {.psn = psn, .aeth = {.syndrome = syndrome, .msn = msn_}};
  ack_due_ = false;
  awaiting_retry_ = true;
}

// Requests that were accepted before this responder's own NAK are still answered. After any other
// error memory is left alone, but an ACK that is next in line goes out: its data has been delivered.
void RcResponder::stop() {
  message_.abandon();
  if (failed_qp_ || !replies_.has_pending_read()) return;
  replies_.cancel_pending();
  nak_.reset();
  ack_due_ = false;
}

void RcResponder::transmit(FrameBatch& batch) {
  // An ACK that overtook an earlier read's response would look like the loss of that response.
  while (const std::optional<ResponderResources::Failure> failure = replies_.transmit(batch))
    on_read_failure(*failure, batch);
  if (replies_.has_pending()) return;
  if (nak_ && batch.room() > 0) {
    emit(*nak_, batch);
    nak_.reset();
  }
  if (ack_due_ && batch.room() > 0) {
    emit({.psn = ack_psn_, .aeth = qp_.acknowledgement(msn_)}, batch);
    ack_due_ = false;
  }
}

void RcResponder::on_read_failure(const ResponderResources::Failure& failure, FrameBatch& batch) {
  if (failure.was_answered) {
    // The network may have doubled an old request whose region is rightly gone. That must not end the
    // connection; a peer that is really waiting fails on this NAK.
    qp_.count(Counter::kDropAccessDenied);
    emit({.psn = failure.psn, .aeth = {.syndrome = Syndrome::nak(NakCode::kRemoteAccessError), .msn = msn_}},
         batch);
    return;
  }
  replies_.cancel_pending();
  // If a receive is held, it belongs to a later send.
  fail({.cause = Cause::kRemoteAccess,
        .psn = failure.psn,
        .error = failure.error,
        .target = failure.memory,
        .rights = {abi::Access::kRemoteRead}},
       /*used_receive=*/false);
}

void RcResponder::emit(const Acknowledgement& acknowledgement, FrameBatch& batch) const {
  wire::TransportHeaders headers =
      qp_.headers_for({qp_.service(), wire::Operation::kAcknowledge}, acknowledgement.psn);
  headers.aeth = acknowledgement.aeth;
  batch.add(qp_.route, headers);
}

}  // namespace rocemu::transport
