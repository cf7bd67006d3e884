// The entries of the send, receive and completion rings.
// Enums have the values of their libibverbs twins, which the client library asserts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "emulator/abi/flags.hpp"

namespace rocemu::abi {

enum class Access : std::uint32_t {
  kLocalWrite = 1U << 0U,
  kRemoteWrite = 1U << 1U,
  kRemoteRead = 1U << 2U,
  kRemoteAtomic = 1U << 3U,
};

/// One scatter/gather element.
struct Segment {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

using Gid = std::array<std::byte, 16>;

/// Where packets go. The source is an index into the port's GID table.
struct AddressVector {
  Gid destination{};
  std::uint32_t flow_label = 0;
  std::uint8_t source_index = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t service_level = 0;
};

enum class SendOpcode : std::uint8_t {
  kWrite,
  kWriteWithImmediate,
  kSend,
  kSendWithImmediate,
  kRead,
  kCompareSwap,
  kFetchAdd,
};

enum class SendFlag : std::uint8_t {
  kFence = 1U << 0U,
  kSignalled = 1U << 1U,
  kSolicited = 1U << 2U,
  kInline = 1U << 3U,
};

/// Followed in its ring entry by `segment_count` segments, or by `inline_length` bytes of data.
struct SendRequest {
  SendOpcode opcode{};
  Flags<SendFlag> flags{};
  std::uint16_t segment_count = 0;
  std::uint32_t inline_length = 0;
  /// In host order.
  std::uint32_t immediate = 0;
  std::uint32_t rkey = 0;
  std::uint64_t remote_address = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  std::uint32_t remote_qpn = 0;
  std::uint32_t remote_qkey = 0;
  /// A copy, as on hardware, so that the address handle may be destroyed once the post returns.
  AddressVector destination{};
};

/// Followed in its ring entry by `segment_count` segments.
struct ReceiveRequest {
  /// Chosen by the client, and returned in the completion.
  std::uint32_t tag = 0;
  std::uint32_t segment_count = 0;
};

enum class Status : std::uint8_t {
  kSuccess = 0,
  kLocalLengthError = 1,
  kLocalQpOperationError = 2,
  kLocalProtectionError = 4,
  kFlushed = 5,
  kBadResponse = 7,
  kLocalAccessError = 8,
  kRemoteInvalidRequest = 9,
  kRemoteAccessError = 10,
  kRemoteOperationError = 11,
  kRetryExceeded = 12,
  kRnrRetryExceeded = 13,
};

enum class CompletionOpcode : std::uint8_t {
  kSend,
  kWrite,
  kRead,
  kCompareSwap,
  kFetchAdd,
  kReceive = 128,
  kReceiveWriteWithImmediate,
};

enum class CompletionFlag : std::uint8_t { kGrh = 1U << 0U, kImmediate = 1U << 1U };

struct Completion {
  /// A send's index in its ring, or a receive's tag.
  std::uint32_t tag = 0;
  std::uint32_t qpn = 0;
  std::uint32_t byte_length = 0;
  std::uint32_t immediate = 0;
  std::uint32_t source_qpn = 0;
  Status status{};
  CompletionOpcode opcode{};
  Flags<CompletionFlag> flags{};
  std::uint8_t service_level = 0;

  constexpr bool is_receive() const { return opcode >= CompletionOpcode::kReceive; }
};

static_assert(sizeof(Segment) == 16 && sizeof(SendRequest) == 72 && sizeof(Completion) == 24);

}  // namespace rocemu::abi
