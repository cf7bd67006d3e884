// The WQEs and CQEs that the rings carry. The enums have the values of their libibverbs counterparts, which
// the client library asserts.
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
  kTso,
  kFlush = 14,
  kAtomicWrite,
  // These are the extensions of <rocemu/dv.h>.
  kMaskedCompareSwap = 64,
  kMaskedFetchAdd,
  kReadWithInvalidate,
};

enum class SendFlag : std::uint8_t {
  kFence = 1U << 0U,
  kSignalled = 1U << 1U,
  kSolicited = 1U << 2U,
  kInline = 1U << 3U,
  kIpChecksum = 1U << 4U,
};

struct MaskedAtomicOperands {
  std::uint64_t swap_or_boundary;
  std::uint64_t compare;
};

struct FlushRange {
  std::uint32_t length;
  std::uint8_t placement;
  std::uint8_t scope;
};

/// In a bind, the WQE's `rkey` is the MW's next key, and its `remote_address` is where the MW starts.
struct MwBindInfo {
  std::uint64_t length;
  std::uint32_t mr_key;
  std::uint32_t access;
};

/// The start of a send WQE. In the ring it is followed by `num_sge` SGEs, or by `inline_length` bytes of
/// data. A TSO request has both: the SGEs of its payload, and then its header.
struct SendWqeHeader {
  SendOpcode opcode{};
  Flags<SendFlag> flags{};
  std::uint16_t num_sge = 0;
  std::uint32_t inline_length = 0;
  /// The immediate data in host order, or the key that the WQE invalidates.
  std::uint32_t immediate = 0;
  std::uint32_t rkey = 0;
  std::uint64_t remote_address = 0;
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  /// On XRC, the number of the SRQ.
  std::uint32_t remote_qpn = 0;
  std::uint32_t remote_qkey = 0;
  union {
    /// The WQE holds a copy of the address vector, as on hardware, so the AH may be destroyed once the post
    /// returns.
    AddressVector destination{};
    MaskedAtomicOperands masks;
    FlushRange flush;
    MwBindInfo binding;
    std::uint16_t tso_mss;
  };
};

/// The start of a receive WQE. In the ring it is followed by `num_sge` SGEs.
struct RecvWqeHeader {
  /// The client chooses the tag, and the CQE returns it.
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
  kTso,
  kFlush,
  kAtomicWrite,
  kReceive = 128,
  kReceiveWriteWithImmediate,
};

enum class CqeFlag : std::uint8_t {
  kGrh = 1U << 0U,
  kImmediate = 1U << 1U,
  kIpChecksumOk = 1U << 2U,
  kInvalidate = 1U << 3U
};

struct Cqe {
  /// A send's index in its ring, or a receive's tag.
  std::uint32_t tag = 0;
  std::uint32_t qpn = 0;
  std::uint32_t byte_length = 0;
  /// The immediate data, or the key that was invalidated.
  std::uint32_t immediate = 0;
  std::uint32_t source_qpn = 0;
  WcStatus status{};
  CqeOpcode opcode{};
  Flags<CqeFlag> flags{};
  std::uint8_t service_level = 0;
  /// The number of the XRC SRQ that the receive came from, or zero. The XRC_RECV QP may belong to another
  /// process.
  std::uint32_t xrc_srq = 0;
  /// For a raw packet, the tag of the flow rule that steered it, and the VLAN tag that was stripped from it.
  std::uint32_t flow_tag = 0;
  std::uint16_t vlan_tag = 0;
  std::array<std::uint16_t, 3> unused{};
  /// Nanoseconds of the monotonic clock, if the CQ was created with timestamps.
  std::uint64_t timestamp = 0;

  constexpr bool is_receive() const { return opcode >= CqeOpcode::kReceive; }
};

static_assert(sizeof(Sge) == 16 && sizeof(SendWqeHeader) == 80 && sizeof(Cqe) == 48);

}  // namespace rocemu::abi
