// The entries of the send, receive and completion rings.
// Enums have the values of their libibverbs twins, which the client library asserts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "emulator/abi/flags.hpp"
#include "emulator/abi/limits.hpp"

namespace rocemu::abi {

enum class Access : std::uint32_t {
  kLocalWrite = 1U << 0U,
  kRemoteWrite = 1U << 1U,
  kRemoteRead = 1U << 2U,
  kRemoteAtomic = 1U << 3U,
  kBind = 1U << 4U,
  kZeroBased = 1U << 5U,
  kOnDemand = 1U << 6U,
  kFlushGlobal = 1U << 8U,
  kFlushPersistent = 1U << 9U,
  kInvalidate = 1U << 29U,
};

inline constexpr Flags<Access> kRemoteRights{Access::kRemoteWrite, Access::kRemoteRead, Access::kRemoteAtomic,
                                             Access::kFlushGlobal, Access::kFlushPersistent};

enum class MwType : std::uint32_t { kOne = 1, kTwo };

/// One scatter/gather element.
struct Sge {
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
  std::uint16_t port = kFirstPort;
  /// An `ibv_rate`. Zero is no limit.
  std::uint8_t static_rate = 0;
  /// RoCE needs a GRH, so the daemon refuses a vector without one.
  std::uint8_t is_global = 1;
};

enum class SendOpcode : std::uint8_t {
  kWrite,
  kWriteWithImmediate,
  kSend,
  kSendWithImmediate,
  kRead,
  kCompareSwap,
  kFetchAdd,
  kLocalInvalidate,
  kBind,
  kSendWithInvalidate,
  kFlush = 14,
  kAtomicWrite,
  // Those of dv.h.
  kMaskedCompareSwap = 64,
  kMaskedFetchAdd,
  kReadWithInvalidate,
};

enum class SendFlag : std::uint8_t {
  kFence = 1U << 0U,
  kSignalled = 1U << 1U,
  kSolicited = 1U << 2U,
  kInline = 1U << 3U,
};

struct AtomicMasks {
  std::uint64_t swap_or_boundary;
  std::uint64_t compare;
};

struct FlushRange {
  std::uint32_t length;
  std::uint8_t placement;
  std::uint8_t scope;
};

/// A bind's `rkey` is the window's next key, and its `remote_address` is where the window starts.
struct MwBindInfo {
  std::uint64_t length;
  std::uint32_t mr_key;
  std::uint32_t access;
};

/// Followed in its ring entry by `num_sge` segments, or by `inline_length` bytes of data.
struct SendWqeHeader {
  SendOpcode opcode{};
  Flags<SendFlag> flags{};
  std::uint16_t num_sge = 0;
  std::uint32_t inline_length = 0;
  /// In host order. For an invalidation, it is the key.
  std::uint32_t immediate = 0;
  std::uint32_t rkey = 0;
  std::uint64_t remote_address = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  /// On XRC, the number of the SRQ.
  std::uint32_t remote_qpn = 0;
  std::uint32_t remote_qkey = 0;
  union {
    /// A copy, as on hardware, so that the address handle may be destroyed once the post returns.
    AddressVector destination{};
    AtomicMasks masks;
    FlushRange flush;
    MwBindInfo binding;
  };
};

/// Followed in its ring entry by `num_sge` segments.
struct RecvWqeHeader {
  /// Chosen by the client, and returned in the completion.
  std::uint32_t tag = 0;
  std::uint32_t num_sge = 0;
};

enum class WcStatus : std::uint8_t {
  kSuccess = 0,
  kLocalLengthError = 1,
  kLocalQpOperationError = 2,
  kLocalProtectionError = 4,
  kFlushed = 5,
  kBindError = 6,
  kBadResponse = 7,
  kLocalAccessError = 8,
  kRemoteInvalidRequest = 9,
  kRemoteAccessError = 10,
  kRemoteOperationError = 11,
  kRetryExceeded = 12,
  kRnrRetryExceeded = 13,
};

enum class CqeOpcode : std::uint8_t {
  kSend,
  kWrite,
  kRead,
  kCompareSwap,
  kFetchAdd,
  kBind,
  kLocalInvalidate,
  kFlush = 8,
  kAtomicWrite,
  kReceive = 128,
  kReceiveWriteWithImmediate,
};

enum class CqeFlag : std::uint8_t { kGrh = 1U << 0U, kImmediate = 1U << 1U, kInvalidate = 1U << 3U };

struct Cqe {
  /// A send's index in its ring, or a receive's tag.
  std::uint32_t tag = 0;
  std::uint32_t qpn = 0;
  std::uint32_t byte_length = 0;
  /// Or the key that was invalidated.
  std::uint32_t immediate = 0;
  std::uint32_t source_qpn = 0;
  WcStatus status{};
  CqeOpcode opcode{};
  Flags<CqeFlag> flags{};
  std::uint8_t service_level = 0;
  /// The number of the XRC SRQ that the receive is from, or zero. Its QP may be another process's.
  std::uint32_t xrc_srq = 0;
  std::uint32_t unused = 0;
  /// Nanoseconds of the monotonic clock, if the CQ was created with timestamps.
  std::uint64_t timestamp = 0;

  constexpr bool is_receive() const { return opcode >= CqeOpcode::kReceive; }
};

static_assert(sizeof(Sge) == 16 && sizeof(SendWqeHeader) == 80 && sizeof(Cqe) == 40);

}  // namespace rocemu::abi
