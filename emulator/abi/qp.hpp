// A queue pair's type, sizes and attributes.
#pragma once

#include <cstdint>

#include "emulator/abi/work.hpp"

namespace rocemu::abi {

enum class QpType : std::uint32_t { kRc = 2, kUc, kUd };

enum class QpState : std::uint32_t {
  kReset,
  kInit,
  kReadyToReceive,
  kReadyToSend,
  kSendQueueDrained,
  kSendQueueError,
  kError,
};

constexpr bool supports(QpType type, SendOpcode opcode) {
  switch (opcode) {
    case SendOpcode::kSend:
    case SendOpcode::kSendWithImmediate: return true;
    case SendOpcode::kWrite:
    case SendOpcode::kWriteWithImmediate: return type != QpType::kUd;
    case SendOpcode::kRead:
    case SendOpcode::kCompareSwap:
    case SendOpcode::kFetchAdd: return type == QpType::kRc;
  }
  return false;
}

/// A fetch brings data back from the peer: a read or an atomic.
constexpr bool is_fetch(SendOpcode opcode) {
  return opcode == SendOpcode::kRead || opcode == SendOpcode::kCompareSwap || opcode == SendOpcode::kFetchAdd;
}

struct QueueSize {
  std::uint32_t depth = 0;
  std::uint32_t segments = 0;
};

struct QpCapacity {
  QueueSize send{};
  QueueSize receive{};
  std::uint32_t inline_bytes = 0;
};

enum class QpAttribute : std::uint32_t {
  kState = 1U << 0U,
  kCurrentState = 1U << 1U,
  kDrainedNotify = 1U << 2U,
  kAccess = 1U << 3U,
  kPkeyIndex = 1U << 4U,
  kPort = 1U << 5U,
  kQkey = 1U << 6U,
  kPath = 1U << 7U,
  kPathMtu = 1U << 8U,
  kTimeout = 1U << 9U,
  kRetryCount = 1U << 10U,
  kRnrRetry = 1U << 11U,
  kReceivePsn = 1U << 12U,
  kInitiatorDepth = 1U << 13U,
  kAlternatePath = 1U << 14U,
  kMinRnrTimer = 1U << 15U,
  kSendPsn = 1U << 16U,
  kResponderResources = 1U << 17U,
  kMigrationState = 1U << 18U,
  kCapacity = 1U << 19U,
  kRemoteQpn = 1U << 20U,
  kRateLimit = 1U << 25U,
};

struct QpAttributes {
  QpState state = QpState::kReset;
  QpState current_state = QpState::kReset;
  Flags<Access> access{};
  std::uint32_t qkey = 0;
  AddressVector path{};
  /// In bytes.
  std::uint32_t path_mtu = 0;
  std::uint32_t remote_qpn = 0;
  std::uint32_t receive_psn = 0;
  std::uint32_t send_psn = 0;
  std::uint32_t pkey_index = 0;
  /// Zero is "migrated".
  std::uint32_t migration_state = 0;
  std::uint16_t port = 0;
  std::uint8_t timeout = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry = 0;
  std::uint8_t min_rnr_timer = 0;
  /// Reads and atomics that this QP may have outstanding (`max_rd_atomic`).
  std::uint8_t initiator_depth = 0;
  /// Reads and atomics that its peer may have outstanding (`max_dest_rd_atomic`).
  std::uint8_t responder_resources = 0;
};

}  // namespace rocemu::abi
