// Names for messages. They are the ones that a verbs programmer knows, less the `IBV_` prefixes.
#pragma once
// The include checker cannot see that fmt calls these functions.
// IWYU pragma: always_keep

#include <string_view>
#include <vector>

#include "emulator/abi/cm.hpp"
#include "emulator/abi/operations.hpp"
#include "emulator/abi/raw_packet.hpp"

namespace rocemu::abi {

constexpr std::string_view describe(QpType type) {
  switch (type) {
    case QpType::kRc: return "RC";
    case QpType::kUc: return "UC";
    case QpType::kUd: return "UD";
    case QpType::kRawPacket: return "RAW_PACKET";
    case QpType::kReceiveWq: return "WQ";
    case QpType::kRss: return "RSS";
    case QpType::kXrcSend: return "XRC_SEND";
    case QpType::kXrcReceive: return "XRC_RECV";
  }
  return "unknown";
}

constexpr std::string_view describe(PortSpace port_space) {
  switch (port_space) {
    case PortSpace::kSdp: return "SDP";
    case PortSpace::kTcp: return "TCP";
    case PortSpace::kUdp: return "UDP";
    case PortSpace::kIb: return "IB";
  }
  return "unknown";
}

constexpr std::string_view describe(QpState state) {
  switch (state) {
    case QpState::kReset: return "RESET";
    case QpState::kInit: return "INIT";
    case QpState::kReadyToReceive: return "RTR";
    case QpState::kReadyToSend: return "RTS";
    case QpState::kSendQueueDrained: return "SQD";
    case QpState::kSendQueueError: return "SQE";
    case QpState::kError: return "ERR";
  }
  return "unknown";
}

constexpr std::string_view describe(QpAttribute attribute) {
  switch (attribute) {
    case QpAttribute::kState: return "IBV_QP_STATE";
    case QpAttribute::kCurrentState: return "IBV_QP_CUR_STATE";
    case QpAttribute::kDrainedNotify: return "IBV_QP_EN_SQD_ASYNC_NOTIFY";
    case QpAttribute::kAccess: return "IBV_QP_ACCESS_FLAGS";
    case QpAttribute::kPkeyIndex: return "IBV_QP_PKEY_INDEX";
    case QpAttribute::kPort: return "IBV_QP_PORT";
    case QpAttribute::kQkey: return "IBV_QP_QKEY";
    case QpAttribute::kPath: return "IBV_QP_AV";
    case QpAttribute::kPathMtu: return "IBV_QP_PATH_MTU";
    case QpAttribute::kTimeout: return "IBV_QP_TIMEOUT";
    case QpAttribute::kRetryCount: return "IBV_QP_RETRY_CNT";
    case QpAttribute::kRnrRetry: return "IBV_QP_RNR_RETRY";
    case QpAttribute::kReceivePsn: return "IBV_QP_RQ_PSN";
    case QpAttribute::kInitiatorDepth: return "IBV_QP_MAX_QP_RD_ATOMIC";
    case QpAttribute::kAlternatePath: return "IBV_QP_ALT_PATH";
    case QpAttribute::kMinRnrTimer: return "IBV_QP_MIN_RNR_TIMER";
    case QpAttribute::kSendPsn: return "IBV_QP_SQ_PSN";
    case QpAttribute::kResponderResources: return "IBV_QP_MAX_DEST_RD_ATOMIC";
    case QpAttribute::kMigrationState: return "IBV_QP_PATH_MIG_STATE";
    case QpAttribute::kCapacity: return "IBV_QP_CAP";
    case QpAttribute::kRemoteQpn: return "IBV_QP_DEST_QPN";
    case QpAttribute::kRateLimit: return "IBV_QP_RATE_LIMIT";
  }
  return "an unknown bit";
}

constexpr std::string_view describe(SendOpcode opcode) { return traits_of(opcode).name; }

constexpr std::string_view describe(MigrationState state) {
  switch (state) {
    case MigrationState::kMigrated: return "MIGRATED";
    case MigrationState::kRearm: return "REARM";
    case MigrationState::kArmed: return "ARMED";
  }
  return "unknown";
}

constexpr std::string_view describe(CqeOpcode opcode) {
  switch (opcode) {
    case CqeOpcode::kSend: return "SEND";
    case CqeOpcode::kWrite: return "RDMA_WRITE";
    case CqeOpcode::kRead: return "RDMA_READ";
    case CqeOpcode::kCompareSwap: return "COMP_SWAP";
    case CqeOpcode::kFetchAdd: return "FETCH_ADD";
    case CqeOpcode::kBind: return "BIND_MW";
    case CqeOpcode::kLocalInvalidate: return "LOCAL_INV";
    case CqeOpcode::kTso: return "TSO";
    case CqeOpcode::kFlush: return "FLUSH";
    case CqeOpcode::kAtomicWrite: return "ATOMIC_WRITE";
    case CqeOpcode::kReceive: return "RECV";
    case CqeOpcode::kReceiveWriteWithImmediate: return "RECV_RDMA_WITH_IMM";
  }
  return "unknown";
}

constexpr std::string_view describe(WcStatus status) {
  switch (status) {
    case WcStatus::kSuccess: return "SUCCESS";
    case WcStatus::kLocalLengthError: return "LOC_LEN_ERR";
    case WcStatus::kLocalQpOperationError: return "LOC_QP_OP_ERR";
    case WcStatus::kLocalProtectionError: return "LOC_PROT_ERR";
    case WcStatus::kFlushed: return "WR_FLUSH_ERR";
    case WcStatus::kBindError: return "MW_BIND_ERR";
    case WcStatus::kBadResponse: return "BAD_RESP_ERR";
    case WcStatus::kLocalAccessError: return "LOC_ACCESS_ERR";
    case WcStatus::kRemoteInvalidRequest: return "REM_INV_REQ_ERR";
    case WcStatus::kRemoteAccessError: return "REM_ACCESS_ERR";
    case WcStatus::kRemoteOperationError: return "REM_OP_ERR";
    case WcStatus::kRetryExceeded: return "RETRY_EXC_ERR";
    case WcStatus::kRnrRetryExceeded: return "RNR_RETRY_EXC_ERR";
  }
  return "unknown";
}

constexpr std::string_view describe(EventType type) {
  switch (type) {
    case EventType::kCqError: return "CQ_ERR";
    case EventType::kQpFatal: return "QP_FATAL";
    case EventType::kQpRequestError: return "QP_REQ_ERR";
    case EventType::kQpAccessError: return "QP_ACCESS_ERR";
    case EventType::kCommunicationEstablished: return "COMM_EST";
    case EventType::kSendQueueDrained: return "SQ_DRAINED";
    case EventType::kPathMigrated: return "PATH_MIG";
    case EventType::kPathMigrationError: return "PATH_MIG_ERR";
    case EventType::kSrqLimitReached: return "SRQ_LIMIT_REACHED";
    case EventType::kOverflow: return "OVERFLOW";
    case EventType::kDeviceFatal: return "DEVICE_FATAL";
    case EventType::kPortActive: return "PORT_ACTIVE";
    case EventType::kPortError: return "PORT_ERR";
    case EventType::kGidChange: return "GID_CHANGE";
    case EventType::kWqFatal: return "WQ_FATAL";
    case EventType::kLastReceiveReached: return "QP_LAST_WQE_REACHED";
    case EventType::kCompletion: return "COMPLETION";
  }
  return "unknown";
}

constexpr std::string_view describe(CmEventType type) {
  switch (type) {
    case CmEventType::kAddressResolved: return "ADDR_RESOLVED";
    case CmEventType::kAddressError: return "ADDR_ERROR";
    case CmEventType::kRouteResolved: return "ROUTE_RESOLVED";
    case CmEventType::kRouteError: return "ROUTE_ERROR";
    case CmEventType::kConnectRequest: return "CONNECT_REQUEST";
    case CmEventType::kConnectResponse: return "CONNECT_RESPONSE";
    case CmEventType::kUnreachable: return "UNREACHABLE";
    case CmEventType::kRejected: return "REJECTED";
    case CmEventType::kEstablished: return "ESTABLISHED";
    case CmEventType::kDisconnected: return "DISCONNECTED";
    case CmEventType::kDeviceRemoval: return "DEVICE_REMOVAL";
    case CmEventType::kMulticastJoin: return "MULTICAST_JOIN";
    case CmEventType::kTimeWaitExit: return "TIMEWAIT_EXIT";
    case CmEventType::kUser: return "USER";
    case CmEventType::kInternal: return "INTERNAL";
  }
  return "unknown";
}

constexpr std::string_view describe(FlowType type) {
  switch (type) {
    case FlowType::kNormal: return "NORMAL";
    case FlowType::kAllDefault: return "ALL_DEFAULT";
    case FlowType::kMulticastDefault: return "MC_DEFAULT";
    case FlowType::kSniffer: return "SNIFFER";
  }
  return "unknown";
}

constexpr std::string_view describe(WqState state) {
  switch (state) {
    case WqState::kReset: return "RESET";
    case WqState::kReady: return "RDY";
    case WqState::kError: return "ERR";
  }
  return "unknown";
}

constexpr std::string_view describe(HashField field) {
  switch (field) {
    case HashField::kSourceIpv4: return "SRC_IPV4";
    case HashField::kDestinationIpv4: return "DST_IPV4";
    case HashField::kSourceIpv6: return "SRC_IPV6";
    case HashField::kDestinationIpv6: return "DST_IPV6";
    case HashField::kSourceTcpPort: return "SRC_PORT_TCP";
    case HashField::kDestinationTcpPort: return "DST_PORT_TCP";
    case HashField::kSourceUdpPort: return "SRC_PORT_UDP";
    case HashField::kDestinationUdpPort: return "DST_PORT_UDP";
  }
  return "an unknown bit";
}

constexpr std::string_view describe(Access access) {
  switch (access) {
    case Access::kLocalWrite: return "LOCAL_WRITE";
    case Access::kRemoteWrite: return "REMOTE_WRITE";
    case Access::kRemoteRead: return "REMOTE_READ";
    case Access::kRemoteAtomic: return "REMOTE_ATOMIC";
    case Access::kBind: return "MW_BIND";
    case Access::kZeroBased: return "ZERO_BASED";
    case Access::kOnDemand: return "ON_DEMAND";
    case Access::kFlushGlobal: return "FLUSH_GLOBAL";
    case Access::kFlushPersistent: return "FLUSH_PERSISTENT";
    case Access::kInvalidate: return "INVALIDATE";
  }
  return "an unknown bit";
}

template <typename Flag>
std::vector<std::string_view> names_in(Flags<Flag> flags) {
  std::vector<std::string_view> names;
  for (std::uint32_t bits = flags.bits(); bits != 0; bits &= bits - 1)
    names.push_back(describe(static_cast<Flag>(bits & -bits)));
  return names;
}

constexpr std::string_view describe(ObjectKind kind) {
  switch (kind) {
    case ObjectKind::kFlow: return "flow rule";
    case ObjectKind::kFlowCounters: return "counters object";
    case ObjectKind::kQp: return "QP";
    case ObjectKind::kIndirectionTable: return "indirection table";
    case ObjectKind::kWq: return "WQ";
    case ObjectKind::kAddressHandle: return "address handle";
    case ObjectKind::kMw: return "memory window";
    case ObjectKind::kDeviceMemory: return "device memory";
    case ObjectKind::kXrcDomain: return "XRC domain";
    case ObjectKind::kParentDomain: return "parent domain";
    case ObjectKind::kMr: return "memory region";
    case ObjectKind::kSrq: return "SRQ";
    case ObjectKind::kCq: return "CQ";
    case ObjectKind::kChannel: return "completion channel";
    case ObjectKind::kPd: return "protection domain";
  }
  return "unknown object";
}

}  // namespace rocemu::abi
