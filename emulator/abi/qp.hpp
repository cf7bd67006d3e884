// A queue pair's type, sizes and attributes.
#pragma once

#include <cstdint>

#include "emulator/abi/wqe.hpp"

namespace rocemu::abi {

enum class QpType : std::uint32_t {
  kRc = 2,
  kUc,
  kUd,
  kRawPacket = 8,
  kXrcSend,
  kXrcReceive,
  // Verbs has no `qp_type` for these two, and each has a request of its own.
  kReceiveWq = 0x100,
  kRss,
};

enum class QpState : std::uint32_t {
  kReset,
  kInit,
  kReadyToReceive,
  kReadyToSend,
  kSendQueueDrained,
  kSendQueueError,
  kError,
};

inline constexpr const char* kKnownQpTypes = "RC, UC, UD, RAW_PACKET, XRC_SEND or XRC_RECV";
constexpr bool is_known(QpType type) {
  return (type >= QpType::kRc && type <= QpType::kUd) ||
         (type >= QpType::kRawPacket && type <= QpType::kXrcReceive);
}

constexpr bool is_reliable(QpType type) {
  return type == QpType::kRc || type == QpType::kXrcSend || type == QpType::kXrcReceive;
}

/// Such a QP carries whole Ethernet frames, and no RoCE transport.
constexpr bool is_raw(QpType type) { return type == QpType::kRawPacket || type >= QpType::kReceiveWq; }

enum class MigrationState : std::uint32_t { kMigrated, kRearm, kArmed };

struct QueueSize {
  std::uint32_t depth = 0;
  std::uint32_t sges = 0;
};

struct QpCapacity {
  QueueSize send{};
  QueueSize receive{};
  std::uint32_t inline_bytes = 0;
  /// The longest header of a TSO request. With zero the QP takes no such request.
  std::uint32_t tso_header_bytes = 0;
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

struct AlternatePath {
  /// The vector's port is zero while no alternate path is loaded.
  AddressVector vector{.port = 0};
  std::uint16_t pkey_index = 0;
  std::uint8_t timeout = 0;
  /// Non-zero if `alt_port_num` differs from the vector's port, which the daemon rejects.
  std::uint8_t names_two_ports = 0;

  constexpr bool is_loaded() const { return vector.port != 0; }
};

struct RateLimit {
  /// Zero is no limit.
  std::uint32_t kbps = 0;
  /// Zero leaves it to the device.
  std::uint32_t burst_bytes = 0;
};

struct QpAttributes {
  QpState state = QpState::kReset;
  QpState current_state = QpState::kReset;
  Flags<Access> access{};
  std::uint32_t qkey = 0;
  AddressVector path{};
  /// The path MTU in bytes.
  std::uint32_t path_mtu = 0;
  std::uint32_t remote_qpn = 0;
  std::uint32_t receive_psn = 0;
  std::uint32_t send_psn = 0;
  std::uint32_t pkey_index = 0;
  AlternatePath alternate{};
  MigrationState migration_state{};
  RateLimit rate_limit{};
  std::uint16_t notifies_when_drained = 0;
  /// Non-zero in SQD while WQEs that had begun are still in progress.
  std::uint16_t is_draining = 0;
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
