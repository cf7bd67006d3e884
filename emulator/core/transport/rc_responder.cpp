#include "emulator/core/transport/rc_responder.hpp"

#include <algorithm>
#include <mutex>
#include <span>

#include "emulator/core/transport/atomic_batch.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {

using wire::Family;
using wire::NakCode;
using wire::Syndrome;

namespace {

abi::Sge range_of(const wire::Packet& request) { return sge_of(wire::remote_target(request.headers)); }

Rejection denial(const wire::Packet& request, abi::Flags<abi::Access> rights, memory::AccessError error) {
  return {.cause = RejectionCause::kRemoteAccess,
          .psn = request.psn(),
          .error = error,
          .target = range_of(request),
          .rights = rights};
}

}  // namespace

RcResponder::RcResponder(QpContext& qp)
    : state_{qp.state},
      path_{qp.path},
      diagnostics_{qp.diagnostics},
      serial_{qp.serial},
      expected_{qp.attributes.receive_psn},
      target_{qp, qp.rq, qp.diagnostics},
      message_{qp, target_},
      rd_atomics_{qp},
      ack_psn_{expected_.previous()} {}

ReceiveVerdict RcResponder::receive(const wire::Packet& request, std::optional<RejectionCause> forced) {
  target_.forget_srq_if_gone();
  // Another QP may have overrun the CQ in mid-message. The rest must not be acknowledged, since its CQE is
  // lost.
  if (target_.srq_number() != 0 && target_.cq().has_overrun()) {
    state_.fail_if_overrun(target_.cq());
    return {.drop = Counter::kDropQpState};
  }
  std::optional<Counter> drop;
  if (request.psn() == expected_) {
    awaiting_retry_ = false;
    const Outcome rejection = forced ? Rejection{.cause = *forced, .psn = request.psn()} : execute(request);
    if (rejection && rejection->cause == RejectionCause::kNoReceive) {
      was_rnr_nak_forced_ = forced.has_value();
      queue_rnr_nak(request.psn());
    } else if (rejection) {
      // A NAK acknowledges the packets before it, so those are placed first, and one of them may fail.
      drop = fail(message_.place().value_or(*rejection), target_.holds_receive(), &request);
    }
  } else if (request.psn().is_behind(expected_)) {
    if (!answer_duplicate(request)) drop = Counter::kDropForgottenDuplicate;
  } else {
    report_gap();
  }
  // `QueuePair` watches only the QP's own CQs, and an XRC request completes on that of its SRQ.
  if (target_.srq_number() != 0) state_.fail_if_overrun(target_.cq());
  return {.drop = drop};
}

// Each XRC request has a target of its own, so none is predicted.
std::size_t RcResponder::receive_predicted(std::span<const wire::Packet> requests) {
  if (path_.service() != wire::Service::kRc || requests.front().psn() != expected_ || !message_.is_idle())
    return 0;
  std::size_t count = 0;
  switch (requests.front().opcode().family()) {
    case Family::kReadRequest: count = execute_predicted_reads(requests); break;
    case Family::kAtomic: count = execute_predicted_atomics(requests); break;
    default: count = execute_predicted_data(requests); break;
  }
  if (count > 0) awaiting_retry_ = false;
  return count;
}

std::size_t RcResponder::execute_predicted_data(std::span<const wire::Packet> requests) {
  requests = requests.first(message_.accept_predicted(requests, expected_));
  if (requests.empty()) return 0;
  expected_ = expected_ + requests.size();
  msn_ += static_cast<std::uint32_t>(requests.size());
  last_was_rd_atomic_ = false;
  ack_psn_ = requests.back().psn();
  ack_due_ = ack_due_ || std::ranges::any_of(
                             requests, [](const wire::Packet& each) { return each.headers.bth.ack_request; });
  return requests.size();
}

[[gnu::flatten]] std::size_t RcResponder::execute_predicted_reads(std::span<const wire::Packet> requests) {
  std::size_t count = 0;
  for (const wire::Packet& request : requests) {
    if (request.psn() != expected_ || request.opcode().family() != Family::kReadRequest ||
        execute_read(request))
      break;
    ++count;
  }
  return count;
}

[[gnu::flatten]] std::size_t RcResponder::execute_predicted_atomics(std::span<const wire::Packet> requests) {
  AtomicBatch atomics{target_.pd(), serial_};
  for (const wire::Packet& request : requests) {
    if (request.psn() != expected_ + atomics.size() || request.opcode().family() != Family::kAtomic ||
        admit_rd_atomic(request, {abi::Access::kRemoteAtomic}, atomics.size()) || !atomics.add(request))
      break;
  }
  const std::size_t count = atomics.execute();
  for (std::size_t index = 0; index < count; ++index)
    accept_rd_atomic(requests[index], Counter::kAtomicsServed, atomics.original(index));
  return count;
}

void RcResponder::end_burst() {
  if (const Outcome rejection = message_.place())
    diagnostics_.count(fail(*rejection, target_.holds_receive(), nullptr));
  // Between messages, what happens to the last SRQ or its CQ is no concern of this QP.
  if (target_.srq_number() != 0 && !message_.in_progress() && !target_.holds_receive())
    target_.deselect_srq();
}

ResponderView RcResponder::view() const {
  return {.expected_psn = expected_,
          .msn = msn_ & wire::kMask24,
          .is_in_message = message_.in_progress(),
          .holds_receive = target_.holds_receive(),
          .awaits_retry = awaiting_retry_,
          .was_rnr_nak_forced = was_rnr_nak_forced_,
          .unanswered_rd_atomics = rd_atomics_.pending()};
}

// Every packet of an XRC message names its SRQ, and all must name the same.
bool RcResponder::select_srq(const wire::Packet& request) {
  const std::uint32_t number = request.headers.xrceth.srq_number;
  return message_.in_progress() ? number != 0 && number == target_.srq_number() : target_.select_srq(number);
}

RcResponder::Outcome RcResponder::execute(const wire::Packet& request) {
  if (request.opcode().has(wire::Extension::kXrcEth) && !select_srq(request))
    return Rejection{.cause = RejectionCause::kUnknownSrq,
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
    default: return Rejection{.cause = RejectionCause::kUnsupportedOpcode, .psn = request.psn()};
  }
}

RcResponder::Outcome RcResponder::execute_data(const wire::Packet& request) {
  if (const Outcome rejection = message_.accept(request)) return rejection;
  expected_ = expected_ + 1;
  if (request.opcode().ends_message()) ++msn_;
  last_was_rd_atomic_ = false;
  ack_psn_ = request.psn();
  ack_due_ = ack_due_ || request.headers.bth.ack_request;
  return std::nullopt;
}

RcResponder::Outcome RcResponder::admit_rd_atomic(const wire::Packet& request, abi::Flags<abi::Access> rights,
                                                  std::size_t ahead) const {
  const auto reject = [&](RejectionCause cause, std::uint64_t limit = 0) {
    return Rejection{
        .cause = cause, .psn = request.psn(), .target = range_of(request), .rights = rights, .limit = limit};
  };
  const wire::Opcode opcode = request.opcode();
  const abi::QpAttributes& attributes = state_.attributes();
  if (!message_.may_continue_with(opcode)) return reject(RejectionCause::kOpcodeOutOfOrder);
  if (!rights.without(attributes.access).empty()) return reject(RejectionCause::kNotEnabled);
  if (!rd_atomics_.has_room(ahead))
    return reject(RejectionCause::kTooManyRdAtomics, attributes.responder_resources);

  const wire::Reth range = wire::remote_target(request.headers);
  const bool is_one_word = opcode.family() == Family::kAtomic || opcode.family() == Family::kAtomicWrite;
  const bool has_legal_range =
      is_one_word ? range.length == wire::kAtomicSize : wire::is_legal_message_length(range.length);
  if (!has_legal_range || !wire::payload_bounds(opcode, path_.mtu()).contains(request.payload.size()))
    return reject(RejectionCause::kBadLength);
  if (is_one_word && range.address % wire::kAtomicSize != 0) return reject(RejectionCause::kMisalignedAtomic);
  return std::nullopt;
}

void RcResponder::accept_rd_atomic(const wire::Packet& request, Counter counter, std::uint64_t original) {
  expected_ = expected_ + rd_atomics_.add(request, ++msn_, target_.srq_number(), original);
  ack_due_ = false;  // The response acknowledges everything before it.
  last_was_rd_atomic_ = true;
  diagnostics_.count(counter);
}

RcResponder::Outcome RcResponder::execute_read(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteRead};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  if (const auto error = target_.pd().check(remote_access(range_of(request), kRight)))
    return denial(request, kRight, *error);
  accept_rd_atomic(request, Counter::kReadsServed);
  return std::nullopt;
}

RcResponder::Outcome RcResponder::execute_atomic(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteAtomic};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  const wire::AtomicEth& atomic = request.headers.atomic;
  const abi::Sge word = range_of(request);
  const memory::SgList buffer = remote_access(word, kRight);

  std::uint64_t original = 0;
  const std::unique_lock lock = lock_atomics();
  auto error = target_.pd().read(buffer, std::as_writable_bytes(std::span{&original, 1})).error;
  const std::uint64_t result = wire::atomic_result(request.opcode().operation(), atomic, original);
  if (!error && result != original)
    error = target_.pd().write(buffer, std::as_bytes(std::span{&result, 1})).error;
  if (error) return denial(request, kRight, *error);
  accept_rd_atomic(request, Counter::kAtomicsServed, original);
  return std::nullopt;
}

// An atomic write is placed with one access, unlike a plain write, whose last byte is placed separately.
RcResponder::Outcome RcResponder::execute_atomic_write(const wire::Packet& request) {
  constexpr abi::Flags kRight{abi::Access::kRemoteWrite};
  if (const Outcome rejection = admit_rd_atomic(request, kRight)) return rejection;
  const std::unique_lock lock = lock_atomics();
  if (const auto error = target_.pd().write(remote_access(range_of(request), kRight), request.payload).error)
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
    return Rejection{.cause = RejectionCause::kBadFlush, .psn = request.psn()};
  abi::Flags<abi::Access> rights;
  rights.set(abi::Access::kFlushGlobal, (feth.placement & Feth::kGlobal) != 0);
  rights.set(abi::Access::kFlushPersistent, (feth.placement & Feth::kPersistent) != 0);
  if (const Outcome rejection = admit_rd_atomic(request, rights)) return rejection;

  const abi::Sge range = range_of(request);
  const auto error = target_.pd().translate(range, remote_access(range, rights)).error;
  if (error && (error != memory::AccessError::kOutOfRange || feth.scope == Feth::kRange))
    return denial(request, rights, *error);
  accept_rd_atomic(request, Counter::kFlushesServed);
  return std::nullopt;
}

// The first response may have been lost. A read is read again. Running any other request again would apply it
// twice, so a send or write gets an ACK, and an atomic gets its recorded result.
bool RcResponder::answer_duplicate(const wire::Packet& request) {
  diagnostics_.count(Counter::kDuplicateRequests);
  const Family family = request.opcode().family();
  if (family == Family::kSend || family == Family::kWrite) {
    // Linux's soft-RoCE takes a plain ACK with the PSN of a read or atomic for its response, and
    // completes it without the data.
    if (last_was_rd_atomic_) ack_psn_ = request.psn();
    ack_due_ = true;
    return true;
  }
  return family != Family::kUndefined && rd_atomics_.repeat(request);
}

void RcResponder::report_gap() {
  diagnostics_.count(Counter::kOutOfSequenceRequests);
  if (!awaiting_retry_) queue_nak(expected_, Syndrome::nak(NakCode::kSequenceError));
}

void RcResponder::queue_rnr_nak(wire::Psn psn) {
  diagnostics_.count(Counter::kRnrNaksSent);
  queue_nak(psn, Syndrome::receiver_not_ready(state_.attributes().min_rnr_timer));
}

Counter RcResponder::fail(const Rejection& rejection, bool used_receive, const wire::Packet* at_hand) {
  const Consequence consequence = consequence_of(rejection.cause);
  msn_ -= static_cast<std::uint32_t>(message_.unplaced());
  queue_nak(rejection.psn, Syndrome::nak(consequence.nak));
  // When a program exits, its memory goes a moment before its QPs. On hardware its peer would get no NAK,
  // only silence.
  if (rejection.error == memory::AccessError::kClientGone) nak_.reset();

  const bool is_first_failure = !state_.is_in_error();
  if (is_first_failure) {
    failed_qp_ = true;
    state_.fail(QpFailure::from(rejection, at_hand));
  }
  bool has_told = false;
  if (message_.unplaced() > 0) {
    has_told = message_.fail_unplaced(consequence.receive_status.value_or(abi::WcStatus::kFlushed));
  } else if (is_first_failure && used_receive && consequence.receive_status) {
    target_.fail_receive(*consequence.receive_status);
    has_told = true;
  }
  if (is_first_failure && !has_told) state_.raise(consequence.event);
  return counter_of(rejection);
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
  target_.flush_receive();
  if (failed_qp_ || !rd_atomics_.has_pending_read()) return;
  rd_atomics_.cancel_pending();
  nak_.reset();
  ack_due_ = false;
}

void RcResponder::transmit(FrameBatch& batch) {
  // An ACK that overtook an earlier read's response would look like the loss of that response.
  if (rd_atomics_.has_pending()) {
    const Syndrome ack = target_.ack_syndrome();
    while (const auto failure = rd_atomics_.transmit(batch, ack)) on_read_failure(*failure, batch);
    if (rd_atomics_.has_pending()) return;
  }
  if (nak_ && batch.room() > 0) {
    emit(*nak_, batch);
    nak_.reset();
  }
  if (ack_due_ && batch.room() > 0) {
    emit({.psn = ack_psn_, .aeth = {.syndrome = target_.ack_syndrome(), .msn = msn_}}, batch);
    ack_due_ = false;
  }
}

void RcResponder::on_read_failure(const ResponderResources::ReadFailure& failure, FrameBatch& batch) {
  if (failure.was_answered) {
    // The network may have doubled an old request whose MR is rightly gone. That must not end the
    // connection; a peer that is really waiting fails on this NAK.
    diagnostics_.count(Counter::kDropAccessDenied);
    emit({.psn = failure.psn, .aeth = {.syndrome = Syndrome::nak(NakCode::kRemoteAccessError), .msn = msn_}},
         batch);
    return;
  }
  rd_atomics_.cancel_pending();
  const Rejection rejection{.cause = RejectionCause::kRemoteAccess,
                            .psn = failure.psn,
                            .error = failure.error,
                            .target = failure.memory,
                            .rights = {abi::Access::kRemoteRead}};
  // If a receive is held, it belongs to a later send.
  diagnostics_.count(fail(rejection, /*used_receive=*/false, nullptr));
}

void RcResponder::emit(const Acknowledgement& acknowledgement, FrameBatch& batch) const {
  wire::TransportHeaders headers =
      path_.headers_for({path_.service(), wire::Operation::kAcknowledge}, acknowledgement.psn);
  headers.aeth = acknowledgement.aeth;
  batch.add(path_.outer_headers(), headers);
}

}  // namespace rocemu::transport
