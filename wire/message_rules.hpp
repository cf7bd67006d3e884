// The transport's rules for the packets of a message: their order, their lengths, and what answers them.
//
// A live QP and the analysis of a capture both judge packets by these functions, so they cannot disagree.
#pragma once

#include <algorithm>
#include <cstdint>

#include "wire/opcode.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::wire {

/// Whether a request may come next on a connection. `open_message` is the family of the message that has
/// begun and not ended, or `kUndefined` between messages.
constexpr bool may_follow(Family open_message, Opcode next) {
  return open_message == (next.starts_message() ? Family::kUndefined : next.family());
}

/// The payload sizes that a packet may have, in bytes. Both ends are included.
struct PayloadBounds {
  std::uint32_t least = 0;
  std::uint32_t most = 0;

  constexpr bool contains(std::uint64_t size) const { return size >= least && size <= most; }
  constexpr bool operator==(const PayloadBounds&) const = default;
};

/// What its opcode alone allows a request or a response to carry. A Last packet is never empty, because the
/// packet before it would then have been the last.
constexpr PayloadBounds payload_bounds(Opcode opcode, std::uint32_t mtu) {
  switch (opcode.family()) {
    case Family::kSend:
    case Family::kWrite:
    case Family::kReadResponse:
      if (!opcode.ends_message()) return {mtu, mtu};
      return {opcode.starts_message() ? 0U : 1U, mtu};
    case Family::kAtomicWrite: return {kAtomicSize, kAtomicSize};
    default: return {};
  }
}

constexpr bool is_legal_message_length(std::uint64_t length) { return length <= kMaxMessageSize; }

/// Whether a packet of an RDMA write agrees with the length in the write's RETH. `received` counts the
/// message's bytes up to and including this packet.
constexpr bool fits_write_length(Opcode opcode, std::uint64_t received, std::uint32_t reth_length) {
  return opcode.ends_message() ? received == reth_length : received < reth_length;
}

/// The payload size of packet `index` of a message. `index` must be below `packets_for(length, mtu)`.
constexpr std::uint32_t payload_size_at(std::uint32_t length, std::uint32_t mtu, std::uint32_t index) {
  return std::min(mtu, length - (index * mtu));
}

/// The family of the response that completes a request. A flush and an atomic write are answered like a read
/// of no bytes.
constexpr Family response_family(Family request) {
  switch (request) {
    case Family::kReadRequest:
    case Family::kFlush:
    case Family::kAtomicWrite: return Family::kReadResponse;
    case Family::kAtomic: return Family::kAtomicAcknowledge;
    default: return Family::kAcknowledge;
  }
}

/// Whether a request needs a response of its own, for which no later ACK can stand in. Such requests count
/// against `max_rd_atomic`.
constexpr bool is_rd_atomic(Family request) { return response_family(request) != Family::kAcknowledge; }

/// The remote memory that a request names, from its AtomicETH or its RETH.
constexpr Reth remote_target(const TransportHeaders& request) {
  if (request.bth.opcode.family() != Family::kAtomic) return request.reth;
  return {.address = request.atomic.address, .rkey = request.atomic.rkey, .length = kAtomicSize};
}

/// Whether `repeat` asks again for the read `original`, from `offset` bytes into it. A requester may resume a
/// read at any packet, and may ask for less than the rest.
constexpr bool resumes_read(const Reth& original, std::uint64_t offset, const Reth& repeat) {
  return repeat.rkey == original.rkey && repeat.address == original.address + offset &&
         offset + repeat.length <= original.length;
}

}  // namespace rocemu::wire
