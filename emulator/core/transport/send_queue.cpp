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

/// The message is made out of line, so that a good WQE does not pay for it.
template <typename... Values>
[[gnu::cold, gnu::noinline]] void refuse(SendWqe& wqe, abi::WcStatus status,
                                         fmt::format_string<Values&...> reason, Values... values) {
  wqe.failure = {.status = status, .reason = fmt::format(reason, values...)};
}

constexpr std::size_t sges_to_hold(std::size_t bytes) {
  return (bytes + sizeof(abi::Sge) - 1) / sizeof(abi::Sge);
}

void check_rd_atomic(SendWqe& wqe) {
  const bool is_word =
      wqe.kind() == abi::OperationKind::kAtomic || wqe.kind() == abi::OperationKind::kAtomicWrite;
  if (is_word && wqe.length != wire::kAtomicSize)
    refuse(wqe, abi::WcStatus::kLocalLengthError, "an atomic needs a buffer of exactly 8 bytes");
  if (wqe.request.opcode == abi::SendOpcode::kReadWithInvalidate && wqe.sges.size() != 1)
    refuse(wqe, abi::WcStatus::kLocalQpOperationError, "a read that invalidates needs exactly one SGE");
}

[[gnu::cold, gnu::noinline]] TraceText trace_text(const SendWqe& wqe) {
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
      sges_per_slot_{abi::send_body_size(qp.capacity) / sizeof(abi::Sge)} {}

SendWqe* SendQueue::take(const QpPath& path, wire::Psn psn) {
  SendWqe* wqe = take_from_ring();
  if (wqe != nullptr && path.port().has_wqe_faults() && !wqe->failure) force_status(*wqe, path, psn);
  return wqe;
}

[[gnu::noinline]] void SendQueue::force_status(SendWqe& wqe, const QpPath& path, wire::Psn psn) const {
  const TakenWqe taken{.path = path,
                       .qpn = qp_.qpn,
                       .type = qp_.type,
                       .index = wqe.ring_index,
                       .psn = wqe.kind() != abi::OperationKind::kLocal ? std::optional{psn} : std::nullopt,
                       .is_first = psn == wire::Psn{state_.attributes().send_psn}};
  if (const std::optional<abi::WcStatus> status = path.port().wqe_faults->forced_status(taken))
    wqe.failure = {.status = *status, .reason = "a fault rule says so", .is_injected = true};
}

SendWqe* SendQueue::take_from_ring() {
  if (!posted_.has_entry() || (size_ == capacity_ && !grow())) return nullptr;
  const std::size_t slot = (oldest_ + size_++) & (capacity_ - 1);
  SendWqe& wqe = slots_[slot];
  posted_.copy_head(wqe.request);
  wqe.ring_index = posted_.next_index();
  wqe.sges = {};
  wqe.inline_data = {};
  wqe.length = 0;
  wqe.failure.reset();
  decode(wqe, {&bodies_[slot * sges_per_slot_], sges_per_slot_});
  posted_.advance();
  if (wqe.is_rd_atomic() && !wqe.failure) check_rd_atomic(wqe);
  // The key of a one-packet message with one SGE is checked when the packet is built. As on hardware, the
  // lkey of a read or an atomic is not looked at until the response arrives, so the peer has executed the
  // request by then.
  const bool is_checked_later =
      (wqe.sges.size() == 1 && wqe.length <= wire::kMinMtu && !wqe.is_rd_atomic()) ||
      brings_data(wqe.request.opcode);
  if (!is_checked_later && !wqe.failure) {
    if (const auto error = pd_->check(wqe.buffer())) wqe.fail_on(*error);
  }
  diagnostics_.trace(abi::TraceKind::kWork, [&] { return trace_text(wqe); });
  return &wqe;
}

[[gnu::noinline]] bool SendQueue::grow() {
  if (capacity_ == posted_.ring().capacity()) return false;
  const std::size_t capacity = std::max<std::size_t>(2 * capacity_, 1);
  std::vector<SendWqe> slots(capacity);
  std::vector<abi::Sge> bodies(capacity * sges_per_slot_);
  for (std::size_t position = 0; position < size_; ++position) {
    SendWqe& wqe = slots[position] = std::move((*this)[position]);
    const auto body = std::span{bodies}.subspan(position * sges_per_slot_, sges_per_slot_);
    const MutableBytes after_sges = std::as_writable_bytes(body.subspan(wqe.sges.size()));
    std::ranges::copy(wqe.sges, body.begin());
    copy_bytes(wqe.inline_data, after_sges);
    wqe.sges = body.first(wqe.sges.size());
    wqe.inline_data = after_sges.first(wqe.inline_data.size());
  }
  slots_ = std::move(slots);
  bodies_ = std::move(bodies);
  capacity_ = capacity;
  oldest_ = 0;
  return true;
}

void SendQueue::decode(SendWqe& wqe, std::span<abi::Sge> body) const {
  using enum abi::WcStatus;
  const abi::SendWqeHeader& request = wqe.request;
  if (!abi::supports(qp_.type, request.opcode))
    return refuse(wqe, kLocalQpOperationError, "{} QPs have no such opcode", qp_.type);
  if (wqe.kind() == abi::OperationKind::kLocal || wqe.kind() == abi::OperationKind::kFlush) return;
  if (request.flags.has(abi::SendFlag::kInline)) {
    if (brings_data(request.opcode) || request.opcode == abi::SendOpcode::kTso ||
        request.inline_length > body.size_bytes())
      return refuse(wqe, kLocalQpOperationError, "the inline data is malformed");
    posted_.copy_body(body.first(sges_to_hold(request.inline_length)));
    wqe.inline_data = std::as_bytes(body).first(request.inline_length);
    wqe.length = request.inline_length;
    return;
  }

  if (request.num_sge > std::min<std::size_t>(body.size(), qp_.capacity.send.sges))
    return refuse(wqe, kLocalQpOperationError, "num_sge is too large");
  wqe.sges = body.first(request.num_sge);
  if (request.opcode != abi::SendOpcode::kTso) {
    posted_.copy_body(body.first(request.num_sge));
  } else if (!copy_tso_body(wqe, body)) {
    return;
  }
  std::uint64_t length = 0;
  for (const abi::Sge& sge : wqe.sges) length += sge.length;
  if (!wire::is_legal_message_length(length))
    return refuse(wqe, kLocalLengthError, "sg_list has {} bytes, and a message at most 2 GiB", length);
  wqe.length = static_cast<std::uint32_t>(length);
}

[[gnu::noinline]] bool SendQueue::copy_tso_body(SendWqe& wqe, std::span<abi::Sge> body) const {
  const std::uint32_t header_size = wqe.request.inline_length;
  if (header_size > qp_.capacity.tso_header_bytes) {
    wqe.sges = {};
    refuse(wqe, abi::WcStatus::kLocalQpOperationError, "tso.hdr_sz is above max_tso_header");
    return false;
  }
  wqe.inline_data = std::as_bytes(body.subspan(wqe.sges.size())).first(header_size);
  posted_.copy_body(body.first(wqe.sges.size() + sges_to_hold(header_size)));
  return true;
}

void SendQueue::complete_oldest(abi::WcStatus status) {
  const SendWqe& wqe = (*this)[0];
  const bool succeeded = status == abi::WcStatus::kSuccess;
  if (succeeded) diagnostics_.count(Counter::kCompletedSends);
  if (!succeeded || wqe.request.flags.has(abi::SendFlag::kSignalled)) push_cqe(wqe, status);
  ++oldest_;
  --size_;
}

[[gnu::noinline]] void SendQueue::push_cqe(const SendWqe& wqe, abi::WcStatus status) const {
  const abi::Cqe cqe{.tag = wqe.ring_index,
                     .qpn = raw(qp_.qpn),
                     .byte_length = status == abi::WcStatus::kSuccess ? wqe.length : 0,
                     .status = status,
                     .opcode = traits_of(wqe.request.opcode).cqe_opcode};
  diagnostics_.trace_cqe(cqe);
  cq_->push(cqe, /*solicited=*/false);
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
