#include "emulator/core/transport/send_queue.hpp"

#include <fmt/format.h>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {

namespace {

std::optional<WorkFailure> check_length(const SendWqe& wqe) {
  const bool is_word =
      wqe.kind() == abi::OperationKind::kAtomic || wqe.kind() == abi::OperationKind::kAtomicWrite;
  if (is_word && wqe.length != wire::kAtomicSize)
    return WorkFailure{abi::WcStatus::kLocalLengthError, "an atomic needs a buffer of exactly 8 bytes"};
  if (wqe.request.opcode == abi::SendOpcode::kReadWithInvalidate && wqe.sges.size() != 1)
    return WorkFailure{abi::WcStatus::kLocalQpOperationError,
                       "a read that invalidates needs exactly one segment"};
  return std::nullopt;
}

}  // namespace

void SendWqe::fail_on(memory::AccessError error) {
  failure = {.status = abi::WcStatus::kLocalProtectionError,
             .reason = fmt::format("sg_list: {}", error),
             .error = error};
}

void SendWqe::fail_to_change_key(memory::AccessError error) {
  failure = {.status = abi::WcStatus::kBindError, .reason = std::string{describe(error)}, .error = error};
}

SendQueue::SendQueue(abi::SendRing ring, abi::QpType type, const abi::QpCapacity& capacity,
                     const memory::Pd* pd)
    : posted_{ring},
      type_{type},
      pd_{pd},
      max_sges_{capacity.send.sges},
      sges_per_slot_{abi::send_body_size(capacity) / sizeof(abi::Sge)},
      // The unreliable transports finish one request before they start the next.
      slots_(is_reliable(type) ? std::clamp(ring.capacity(), 1U, kMaxInProgress) : 1),
      bodies_(slots_.size() * sges_per_slot_) {}

SendWqe* SendQueue::take() {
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
  if (std::optional<WorkFailure> malformed = decode(wqe, body))
    wqe.failure = std::move(malformed);
  else if (std::optional<WorkFailure> misfit = check_length(wqe))
    wqe.failure = std::move(misfit);
  // One packet with one key has that checked as it is built. As on hardware, the lkey of a read or an atomic
  // is not looked at until the response arrives, so the peer has executed the request by then.
  const bool is_checked_later = brings_data(wqe.request.opcode) ||
                                (wqe.sges.size() == 1 && wqe.length <= wire::kMinMtu && !wqe.is_rd_atomic());
  if (!wqe.failure && !is_checked_later) {
    if (const auto error = pd_->check(wqe.buffer())) wqe.fail_on(*error);
  }
  return &wqe;
}

std::optional<WorkFailure> SendQueue::decode(SendWqe& wqe, std::span<const abi::Sge> body) const {
  using enum abi::WcStatus;
  const abi::SendWqeHeader& request = wqe.request;
  if (!abi::supports(type_, request.opcode)) {
    return WorkFailure{kLocalQpOperationError, fmt::format("{} QPs have no such opcode", type_)};
  }
  if (wqe.kind() == abi::OperationKind::kLocal || wqe.kind() == abi::OperationKind::kFlush)
    return std::nullopt;
  if (request.flags.has(abi::SendFlag::kInline)) {
    if (brings_data(request.opcode) || request.inline_length > body.size_bytes()) {
      return WorkFailure{kLocalQpOperationError, "the inline data is malformed"};
    }
    wqe.inline_data = std::as_bytes(body).first(request.inline_length);
    wqe.length = request.inline_length;
    return std::nullopt;
  }

  if (request.num_sge > std::min(body.size(), max_sges_))
    return WorkFailure{kLocalQpOperationError, "num_sge is too large"};
  wqe.sges = body.first(request.num_sge);
  std::uint64_t length = 0;
  for (const abi::Sge& sge : wqe.sges) length += sge.length;
  if (length > wire::kMaxMessageSize) {
    return WorkFailure{kLocalLengthError,
                       fmt::format("sg_list has {} bytes, and a message at most 2 GiB", length)};
  }
  wqe.length = static_cast<std::uint32_t>(length);
  return std::nullopt;
}

void SendQueue::pop_oldest() {
  ++oldest_;
  --size_;
}

void SendQueue::discard_all() {
  size_ = 0;
  posted_.discard_all();
}

}  // namespace rocemu::transport
