#include "emulator/core/transport/send_queue.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {

namespace {

std::optional<WqeFailure> check_length(const SendWqe& wqe) {
  const bool is_word =
      wqe.kind() == abi::OperationKind::kAtomic || wqe.kind() == abi::OperationKind::kAtomicWrite;
  if (is_word && wqe.length != wire::kAtomicSize)
    return WqeFailure{abi::WcStatus::kLocalLengthError, "an atomic needs a buffer of exactly 8 bytes"};
  if (wqe.request.opcode == abi::SendOpcode::kReadWithInvalidate && wqe.sges.size() != 1)
    return WqeFailure{abi::WcStatus::kLocalQpOperationError, "a read that invalidates needs exactly one SGE"};
  return std::nullopt;
}

TraceText trace_text(const SendWqe& wqe) {
  const abi::SendWqeHeader& request = wqe.request;
  const bool is_remote = wqe.kind() != abi::OperationKind::kSend && wqe.kind() != abi::OperationKind::kLocal;
  const std::string remote =
      is_remote ? fmt::format(" address={:#x} rkey={:#010x}", request.remote_address, request.rkey) : "";
  return {std::string{describe(request.opcode)},
          fmt::format("index={} length={}{}{}", wqe.ring_index, wqe.length, remote,
                      request.flags.has(abi::SendFlag::kSignalled) ? " signaled" : "")};
}

}  // namespace

SendQueue::SendQueue(const QpIdentity& qp, const SendQueueSetup& setup, QpStateMachine& state,
                     QpDiagnostics& diagnostics)
    : qp_{qp},
      state_{state},
      diagnostics_{diagnostics},
      posted_{setup.ring},
      cq_{setup.cq},
      pd_{setup.pd},
      sges_per_slot_{abi::send_body_size(qp.capacity) / sizeof(abi::Sge)},
      // The unreliable transports finish one request before they start the next.
      slots_(is_reliable(qp.type) ? std::clamp(setup.ring.capacity(), 1U, kMaxInProgress) : 1),
      bodies_(slots_.size() * sges_per_slot_) {}

SendWqe* SendQueue::take(const QpPath& path, wire::Psn psn) {
  SendWqe* wqe = take_from_ring();
  WqeFaults* faults = path.port().wqe_faults;
  if (wqe == nullptr || wqe->failure || faults == nullptr) return wqe;
  const TakenWqe taken{.path = path,
                       .qpn = qp_.qpn,
                       .type = qp_.type,
                       .index = wqe->ring_index,
                       .psn = wqe->kind() != abi::OperationKind::kLocal ? std::optional{psn} : std::nullopt,
                       .is_first = psn == wire::Psn{state_.attributes().send_psn}};
  if (const std::optional<abi::WcStatus> status = faults->forced_status(taken))
    wqe->failure = {.status = *status, .reason = "a fault rule says so", .is_injected = true};
  return wqe;
}

SendWqe* SendQueue::take_from_ring() {
  if (size_ == slots_.size() || !posted_.has_next()) return nullptr;
  SendWqe& wqe = (*this)[size_++];
  const auto slot = static_cast<std::size_t>(&wqe - slots_.data());
  const auto body = std::span{bodies_}.subspan(slot * sges_per_slot_, sges_per_slot_);

  wqe.sges = {};
  wqe.inline_data = {};
  wqe.length = 0;
  wqe.first_packet = wqe.end_packet = wqe.receive_number = 0;
  wqe.ring_index = posted_.next_index();
  wqe.request = posted_.take(body);
  wqe.failure.reset();
  if (std::optional<WqeFailure> malformed = decode(wqe, body))
    wqe.failure = std::move(malformed);
  else if (std::optional<WqeFailure> bad_length = check_length(wqe))
    wqe.failure = std::move(bad_length);
  // The key of a one-packet message with one SGE is checked when the packet is built. As on hardware, the
  // lkey of a read or an atomic is not looked at until the response arrives, so the peer has executed the
  // request by then.
  const bool is_checked_later = brings_data(wqe.request.opcode) ||
                                (wqe.sges.size() == 1 && wqe.length <= wire::kMinMtu && !wqe.is_rd_atomic());
  if (!wqe.failure && !is_checked_later) {
    if (const auto error = pd_->check(wqe.buffer())) wqe.fail_on(*error);
  }
  diagnostics_.trace(abi::TraceKind::kWork, [&] { return trace_text(wqe); });
  return &wqe;
}

std::optional<WqeFailure> SendQueue::decode(SendWqe& wqe, std::span<const abi::Sge> body) const {
  using enum abi::WcStatus;
  const abi::SendWqeHeader& request = wqe.request;
  if (!abi::supports(qp_.type, request.opcode)) {
    return WqeFailure{kLocalQpOperationError, fmt::format("{} QPs have no such opcode", qp_.type)};
  }
  if (wqe.kind() == abi::OperationKind::kLocal || wqe.kind() == abi::OperationKind::kFlush)
    return std::nullopt;
  if (request.flags.has(abi::SendFlag::kInline)) {
    if (brings_data(request.opcode) || request.inline_length > body.size_bytes()) {
      return WqeFailure{kLocalQpOperationError, "the inline data is malformed"};
    }
    wqe.inline_data = std::as_bytes(body).first(request.inline_length);
    wqe.length = request.inline_length;
    return std::nullopt;
  }

  if (request.num_sge > std::min<std::size_t>(body.size(), qp_.capacity.send.sges))
    return WqeFailure{kLocalQpOperationError, "num_sge is too large"};
  wqe.sges = body.first(request.num_sge);
  std::uint64_t length = 0;
  for (const abi::Sge& sge : wqe.sges) length += sge.length;
  if (!wire::is_legal_message_length(length)) {
    return WqeFailure{kLocalLengthError,
                      fmt::format("sg_list has {} bytes, and a message at most 2 GiB", length)};
  }
  wqe.length = static_cast<std::uint32_t>(length);
  return std::nullopt;
}

void SendQueue::complete_oldest(abi::WcStatus status) {
  const SendWqe& wqe = (*this)[0];
  const bool succeeded = status == abi::WcStatus::kSuccess;
  if (succeeded) diagnostics_.count(Counter::kCompletedSends);
  if (!succeeded || wqe.request.flags.has(abi::SendFlag::kSignalled)) {
    const abi::Cqe cqe{.tag = wqe.ring_index,
                       .qpn = raw(qp_.qpn),
                       .byte_length = succeeded ? wqe.length : 0,
                       .status = status,
                       .opcode = traits_of(wqe.request.opcode).cqe_opcode};
    diagnostics_.trace_cqe(cqe);
    cq_->push(cqe, /*solicited=*/false);
  }
  ++oldest_;
  --size_;
}

void SendQueue::fail_oldest(const WqeFailure& failure) {
  const SendWqe& wqe = (*this)[0];
  // The state changes first, so that a client that sees the CQE also sees the state.
  state_.fail_sends({.reason = fmt::format("{} of {} bytes failed with {}: {}", wqe.request.opcode,
                                           wqe.length, failure.status, failure.reason),
                     .status = failure.status});
  complete_oldest(failure.status);
}

bool SendQueue::execute_local_wqe() {
  SendWqe& wqe = (*this)[0];
  const abi::SendWqeHeader& request = wqe.request;
  const std::optional<memory::AccessError> error =
      request.opcode == abi::SendOpcode::kBind
          ? pd_->bind(request.rkey, request.remote_address, request.binding, qp_.serial)
          : pd_->invalidate(request.immediate, qp_.serial, /*is_remote=*/false);
  if (error) {
    wqe.fail_to_change_key(*error);
    return false;
  }
  complete_oldest(abi::WcStatus::kSuccess);
  return true;
}

void SendQueue::flush() {
  while (size_ > 0) complete_oldest(abi::WcStatus::kFlushed);
  // The client may go on posting, so the count is taken first.
  for (std::uint32_t left = posted_count(); left > 0 && take_from_ring() != nullptr; --left)
    complete_oldest(abi::WcStatus::kFlushed);
}

void SendQueue::discard_all() {
  size_ = 0;
  posted_.discard_all();
}

}  // namespace rocemu::transport
