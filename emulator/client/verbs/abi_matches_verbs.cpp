// The library converts these enums by casting. This file makes no code: it only proves that it may.
#include <rdma/rdma_cma.h>
#include <rocemu/dv.h>

#include "emulator/abi/cm.hpp"
#include "emulator/abi/raw_packet.hpp"

namespace rocemu::abi {
namespace {

template <typename Ours>
constexpr bool same(Ours ours, unsigned theirs) {
  return static_cast<unsigned>(ours) == theirs;
}

static_assert(same(Access::kLocalWrite, IBV_ACCESS_LOCAL_WRITE) &&
              same(Access::kRemoteWrite, IBV_ACCESS_REMOTE_WRITE) &&
              same(Access::kRemoteRead, IBV_ACCESS_REMOTE_READ) &&
              same(Access::kRemoteAtomic, IBV_ACCESS_REMOTE_ATOMIC));

static_assert(same(Access::kBind, IBV_ACCESS_MW_BIND) && same(Access::kZeroBased, IBV_ACCESS_ZERO_BASED) &&
              same(Access::kOnDemand, IBV_ACCESS_ON_DEMAND) &&
              same(Access::kFlushGlobal, ROCEMUDV_ACCESS_FLUSH_GLOBAL) &&
              same(Access::kInvalidate, ROCEMUDV_ACCESS_INVALIDATE));

static_assert(same(MwType::kOne, IBV_MW_TYPE_1) && same(MwType::kTwo, IBV_MW_TYPE_2));

static_assert(same(SendOpcode::kWrite, IBV_WR_RDMA_WRITE) &&
              same(SendOpcode::kWriteWithImmediate, IBV_WR_RDMA_WRITE_WITH_IMM) &&
              same(SendOpcode::kSend, IBV_WR_SEND) &&
              same(SendOpcode::kSendWithImmediate, IBV_WR_SEND_WITH_IMM) &&
              same(SendOpcode::kRead, IBV_WR_RDMA_READ) &&
              same(SendOpcode::kCompareSwap, IBV_WR_ATOMIC_CMP_AND_SWP) &&
              same(SendOpcode::kFetchAdd, IBV_WR_ATOMIC_FETCH_AND_ADD) &&
              same(SendOpcode::kLocalInvalidate, IBV_WR_LOCAL_INV) &&
              same(SendOpcode::kBind, IBV_WR_BIND_MW) &&
              same(SendOpcode::kSendWithInvalidate, IBV_WR_SEND_WITH_INV) &&
              same(SendOpcode::kAtomicWrite, IBV_WR_ATOMIC_WRITE));

static_assert(same(SendFlag::kFence, IBV_SEND_FENCE) && same(SendFlag::kSignalled, IBV_SEND_SIGNALED) &&
              same(SendFlag::kSolicited, IBV_SEND_SOLICITED) && same(SendFlag::kInline, IBV_SEND_INLINE));

static_assert(same(WcStatus::kSuccess, IBV_WC_SUCCESS) &&
              same(WcStatus::kLocalLengthError, IBV_WC_LOC_LEN_ERR) &&
              same(WcStatus::kLocalQpOperationError, IBV_WC_LOC_QP_OP_ERR) &&
              same(WcStatus::kLocalProtectionError, IBV_WC_LOC_PROT_ERR) &&
              same(WcStatus::kFlushed, IBV_WC_WR_FLUSH_ERR) &&
              same(WcStatus::kBindError, IBV_WC_MW_BIND_ERR) &&
              same(WcStatus::kBadResponse, IBV_WC_BAD_RESP_ERR) &&
              same(WcStatus::kLocalAccessError, IBV_WC_LOC_ACCESS_ERR) &&
              same(WcStatus::kRemoteInvalidRequest, IBV_WC_REM_INV_REQ_ERR) &&
              same(WcStatus::kRemoteAccessError, IBV_WC_REM_ACCESS_ERR) &&
              same(WcStatus::kRemoteOperationError, IBV_WC_REM_OP_ERR) &&
              same(WcStatus::kRetryExceeded, IBV_WC_RETRY_EXC_ERR) &&
              same(WcStatus::kRnrRetryExceeded, IBV_WC_RNR_RETRY_EXC_ERR));

static_assert(same(CqeOpcode::kSend, IBV_WC_SEND) && same(CqeOpcode::kWrite, IBV_WC_RDMA_WRITE) &&
              same(CqeOpcode::kRead, IBV_WC_RDMA_READ) && same(CqeOpcode::kCompareSwap, IBV_WC_COMP_SWAP) &&
              same(CqeOpcode::kFetchAdd, IBV_WC_FETCH_ADD) && same(CqeOpcode::kBind, IBV_WC_BIND_MW) &&
              same(CqeOpcode::kLocalInvalidate, IBV_WC_LOCAL_INV) &&
              same(CqeOpcode::kFlush, ROCEMUDV_WC_FLUSH) &&
              same(CqeOpcode::kAtomicWrite, IBV_WC_ATOMIC_WRITE) && same(CqeOpcode::kReceive, IBV_WC_RECV) &&
              same(CqeOpcode::kReceiveWriteWithImmediate, IBV_WC_RECV_RDMA_WITH_IMM));

static_assert(same(CqeFlag::kGrh, IBV_WC_GRH) && same(CqeFlag::kImmediate, IBV_WC_WITH_IMM) &&
              same(CqeFlag::kInvalidate, IBV_WC_WITH_INV));

static_assert(same(QpType::kRawPacket, IBV_QPT_RAW_PACKET) && same(SendOpcode::kTso, IBV_WR_TSO) &&
              same(CqeOpcode::kTso, IBV_WC_TSO) && same(SendFlag::kIpChecksum, IBV_SEND_IP_CSUM) &&
              same(CqeFlag::kIpChecksumOk, IBV_WC_IP_CSUM_OK) &&
              same(EventType::kWqFatal, IBV_EVENT_WQ_FATAL));
static_assert(same(WqState::kReset, IBV_WQS_RESET) && same(WqState::kReady, IBV_WQS_RDY) &&
              same(WqState::kError, IBV_WQS_ERR));
static_assert(same(FlowType::kNormal, IBV_FLOW_ATTR_NORMAL) &&
              same(FlowType::kAllDefault, IBV_FLOW_ATTR_ALL_DEFAULT) &&
              same(FlowType::kMulticastDefault, IBV_FLOW_ATTR_MC_DEFAULT) &&
              same(FlowType::kSniffer, IBV_FLOW_ATTR_SNIFFER) &&
              same(FlowFlag::kDontTrap, IBV_FLOW_ATTR_FLAGS_DONT_TRAP) &&
              same(FlowFlag::kEgress, IBV_FLOW_ATTR_FLAGS_EGRESS));
static_assert(same(HashField::kSourceIpv4, IBV_RX_HASH_SRC_IPV4) &&
              same(HashField::kDestinationIpv4, IBV_RX_HASH_DST_IPV4) &&
              same(HashField::kSourceIpv6, IBV_RX_HASH_SRC_IPV6) &&
              same(HashField::kDestinationIpv6, IBV_RX_HASH_DST_IPV6) &&
              same(HashField::kSourceTcpPort, IBV_RX_HASH_SRC_PORT_TCP) &&
              same(HashField::kDestinationTcpPort, IBV_RX_HASH_DST_PORT_TCP) &&
              same(HashField::kSourceUdpPort, IBV_RX_HASH_SRC_PORT_UDP) &&
              same(HashField::kDestinationUdpPort, IBV_RX_HASH_DST_PORT_UDP));

static_assert(same(QpType::kRc, IBV_QPT_RC) && same(QpType::kUc, IBV_QPT_UC) &&
              same(QpType::kUd, IBV_QPT_UD) && same(QpType::kXrcSend, IBV_QPT_XRC_SEND) &&
              same(QpType::kXrcReceive, IBV_QPT_XRC_RECV));

static_assert(same(MigrationState::kMigrated, IBV_MIG_MIGRATED) &&
              same(MigrationState::kRearm, IBV_MIG_REARM) && same(MigrationState::kArmed, IBV_MIG_ARMED));

static_assert(same(QpState::kReset, IBV_QPS_RESET) && same(QpState::kInit, IBV_QPS_INIT) &&
              same(QpState::kReadyToReceive, IBV_QPS_RTR) && same(QpState::kReadyToSend, IBV_QPS_RTS) &&
              same(QpState::kSendQueueDrained, IBV_QPS_SQD) && same(QpState::kSendQueueError, IBV_QPS_SQE) &&
              same(QpState::kError, IBV_QPS_ERR));

using enum QpAttribute;
static_assert(same(kState, IBV_QP_STATE) && same(kCurrentState, IBV_QP_CUR_STATE) &&
              same(kDrainedNotify, IBV_QP_EN_SQD_ASYNC_NOTIFY) && same(kAccess, IBV_QP_ACCESS_FLAGS) &&
              same(kPkeyIndex, IBV_QP_PKEY_INDEX) && same(kPort, IBV_QP_PORT) && same(kQkey, IBV_QP_QKEY) &&
              same(kPath, IBV_QP_AV) && same(kPathMtu, IBV_QP_PATH_MTU) && same(kTimeout, IBV_QP_TIMEOUT) &&
              same(kRetryCount, IBV_QP_RETRY_CNT) && same(kRnrRetry, IBV_QP_RNR_RETRY) &&
              same(kReceivePsn, IBV_QP_RQ_PSN) && same(kInitiatorDepth, IBV_QP_MAX_QP_RD_ATOMIC) &&
              same(kAlternatePath, IBV_QP_ALT_PATH) && same(kMinRnrTimer, IBV_QP_MIN_RNR_TIMER) &&
              same(kSendPsn, IBV_QP_SQ_PSN) && same(kResponderResources, IBV_QP_MAX_DEST_RD_ATOMIC) &&
              same(kMigrationState, IBV_QP_PATH_MIG_STATE) && same(kCapacity, IBV_QP_CAP) &&
              same(kRemoteQpn, IBV_QP_DEST_QPN) && same(kRateLimit, IBV_QP_RATE_LIMIT));

static_assert(same(EventType::kCqError, IBV_EVENT_CQ_ERR) && same(EventType::kQpFatal, IBV_EVENT_QP_FATAL) &&
              same(EventType::kQpRequestError, IBV_EVENT_QP_REQ_ERR) &&
              same(EventType::kQpAccessError, IBV_EVENT_QP_ACCESS_ERR) &&
              same(EventType::kCommunicationEstablished, IBV_EVENT_COMM_EST) &&
              same(EventType::kSendQueueDrained, IBV_EVENT_SQ_DRAINED) &&
              same(EventType::kPathMigrated, IBV_EVENT_PATH_MIG) &&
              same(EventType::kPathMigrationError, IBV_EVENT_PATH_MIG_ERR) &&
              same(EventType::kSrqLimitReached, IBV_EVENT_SRQ_LIMIT_REACHED) &&
              same(EventType::kPortActive, IBV_EVENT_PORT_ACTIVE) &&
              same(EventType::kPortError, IBV_EVENT_PORT_ERR) &&
              same(EventType::kGidChange, IBV_EVENT_GID_CHANGE) &&
              same(EventType::kDeviceFatal, IBV_EVENT_DEVICE_FATAL) &&
              same(EventType::kLastReceiveReached, IBV_EVENT_QP_LAST_WQE_REACHED));

static_assert(same(CmEventType::kAddressResolved, RDMA_CM_EVENT_ADDR_RESOLVED) &&
              same(CmEventType::kAddressError, RDMA_CM_EVENT_ADDR_ERROR) &&
              same(CmEventType::kRouteResolved, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
              same(CmEventType::kRouteError, RDMA_CM_EVENT_ROUTE_ERROR) &&
              same(CmEventType::kConnectRequest, RDMA_CM_EVENT_CONNECT_REQUEST) &&
              same(CmEventType::kConnectResponse, RDMA_CM_EVENT_CONNECT_RESPONSE) &&
              same(CmEventType::kUnreachable, RDMA_CM_EVENT_UNREACHABLE) &&
              same(CmEventType::kRejected, RDMA_CM_EVENT_REJECTED) &&
              same(CmEventType::kEstablished, RDMA_CM_EVENT_ESTABLISHED) &&
              same(CmEventType::kDisconnected, RDMA_CM_EVENT_DISCONNECTED) &&
              same(CmEventType::kDeviceRemoval, RDMA_CM_EVENT_DEVICE_REMOVAL) &&
              same(CmEventType::kMulticastJoin, RDMA_CM_EVENT_MULTICAST_JOIN) &&
              same(CmEventType::kTimeWaitExit, RDMA_CM_EVENT_TIMEWAIT_EXIT));

static_assert(same(PortSpace::kTcp, RDMA_PS_TCP) && same(PortSpace::kUdp, RDMA_PS_UDP) &&
              same(PortSpace::kIb, RDMA_PS_IB));

static_assert(same(SetCmOption::Option::kTypeOfService, RDMA_OPTION_ID_TOS) &&
              same(SetCmOption::Option::kReuseAddress, RDMA_OPTION_ID_REUSEADDR) &&
              same(SetCmOption::Option::kOwnFamilyOnly, RDMA_OPTION_ID_AFONLY) &&
              same(SetCmOption::Option::kAckTimeout, RDMA_OPTION_ID_ACK_TIMEOUT));

static_assert(sizeof(Sge) == sizeof(ibv_sge) && offsetof(Sge, length) == offsetof(ibv_sge, length) &&
              offsetof(Sge, key) == offsetof(ibv_sge, lkey));

}  // namespace
}  // namespace rocemu::abi
