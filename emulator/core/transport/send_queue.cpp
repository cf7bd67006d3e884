#include "emulator/core/transport/send_queue.hpp"

#include <fmt/format.h>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {

namespace {

std::optional<WorkFailure> check_length(const SendWork& work) {
  const bool is_word =
      work.kind() == abi::OperationKind::kAtomic || work.kind() == abi::OperationKind::kAtomicWrite;
  if (is_word && work.length != wire::kAtomicSize)
    return WorkFailure{abi::Status::kLocalLengthError, "an atomic needs a buffer of exactly 8 bytes"};
  if (work.request.opcode == abi::SendOpcode::kReadWithInvalidate && work.segments.size() != 1)
    return WorkFailure{abi::Status::kLocalQpOperationError,
                       "a read that invalidates needs exactly one segment"};
  return std::nullopt;
}

}  // namespace

void SendWork::fail_on(memory::Fault fault) {
  failure = {.status = abi::Status::kLocalProtectionError,
             .reason = fmt::format("sg_list: {}", fault),
             .fault = fault};
}

void SendWork::fail_to_change_key(memory::Fault fault) {
  failure = {.status = abi::Status::kBindError, .reason = std::string{describe(fault)}, .fault = fault};
}

SendQueue::SendQueue(abi::SendRing ring, abi::QpType type, const abi::QpCapacity& capacity,
                     const memory::ProtectionDomain* domain)
    : posted_{ring},
      type_{type},
      domain_{domain},
      most_segments_{capacity.send.segments},
      segments_per_slot_{abi::send_body_size(capacity) / sizeof(abi::Segment)},
      // The unreliable transports finish one request before they start the next.
      slots_(is_reliable(type) ? std::clamp(ring.capacity(), 1U, kMaxInProgress) : 1),
      bodies_(slots_.size() * segments_per_slot_) {}

SendWork* SendQueue::take() {
  if (size_ == slots_.size() || !posted_.has_next()) return nullptr;
  SendWork& work = (*this)[size_++];
  const auto slot = static_cast<std::size_t>(&work - slots_.data());
  const auto body = std::span{bodies_}.subspan(slot * segments_per_slot_, segments_per_slot_);

  work.segments = {};
  work.inline_data = {};
  work.length = 0;
  work.first_packet = work.end_packet = work.receive_number = 0;
  work.ring_index = posted_.next_index();
  work.request = posted_.take(body);
  work.failure.reset();
  if (std::optional<WorkFailure> malformed = decode(work, body))
    work.failure = std::move(malformed);
  else if (std::optional<WorkFailure> misfit = check_length(work))
    work.failure = std::move(misfit);
  // One packet with one key has that checked as it is built. As on hardware, the lkey of a read or an atomic
  // is not looked at until the response arrives, so the peer has executed the request by then.
  const bool is_checked_later =
      brings_data(work.request.opcode) || (work.segments.size() == 1 && work.length <= wire::kMinMtu &&
                                           !work.is_fetch() && work.inline_data.empty());
  if (!work.failure && !is_checked_later) {
    if (const auto fault = domain_->check(work.buffer())) work.fail_on(*fault);
  }
  return &work;
}

std::optional<WorkFailure> SendQueue::decode(SendWork& work, std::span<const abi::Segment> body) const {
  using enum abi::Status;
  const abi::SendRequest& request = work.request;
  if (!abi::supports(type_, request.opcode)) {
    return WorkFailure{kLocalQpOperationError, fmt::format("{} QPs have no such opcode", type_)};
  }
  if (work.kind() == abi::OperationKind::kLocal || work.kind() == abi::OperationKind::kFlush)
    return std::nullopt;
  if (request.flags.has(abi::SendFlag::kInline)) {
    if (brings_data(request.opcode) || request.inline_length > body.size_bytes()) {
      return WorkFailure{kLocalQpOperationError, "the inline data is malformed"};
    }
    work.inline_data = std::as_bytes(body).first(request.inline_length);
    work.length = request.inline_length;
    return std::nullopt;
  }

  if (request.segment_count > std::min(body.size(), most_segments_))
    return WorkFailure{kLocalQpOperationError, "num_sge is too large"};
  work.segments = body.first(request.segment_count);
  std::uint64_t length = 0;
  for (const abi::Segment& segment : work.segments) length += segment.length;
  if (length > wire::kMaxMessageSize) {
    return WorkFailure{kLocalLengthError,
                       fmt::format("sg_list has {} bytes, and a message at most 2 GiB", length)};
  }
  work.length = static_cast<std::uint32_t>(length);
  if (request.flags.has(abi::SendFlag::kCopied) && request.segment_count == 1 &&
      length <= body.subspan(1).size_bytes())
    work.inline_data = std::as_bytes(body.subspan(1)).first(length);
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
