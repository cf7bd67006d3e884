// The control messages behind /dev/infiniband/rdma_cm. They need no open device.
// Enums have the values of their librdmacm twins, which the client library asserts.
#pragma once

#include "emulator/abi/control.hpp"

namespace rocemu::abi {

enum class CmChannel : std::uint32_t {};
enum class CmId : std::uint32_t { kNone = 0 };
/// One id's membership of one multicast group.
enum class CmGroup : std::uint32_t { kNone = 0 };

enum class PortSpace : std::uint32_t { kSdp = 0x001, kTcp = 0x106, kUdp = 0x111, kIb = 0x13F };

/// IPv4 is written as in a GID, so its wildcard is `::ffff:0.0.0.0`.
struct SocketAddress {
  Gid address{};
  std::uint16_t port = 0;
  std::uint16_t is_set = 0;
};

/// The parameters that one side of a connection gives the other. In an event, the two rd_atomic depths are
/// already swapped, as the reader would set its own.
struct CmParameters {
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t has_srq = 0;
  std::uint8_t unused = 0;
  /// No value of this type can exceed the array.
  std::uint8_t private_size = 0;
  std::array<std::byte, 256> private_data{};
};

enum class CmEventType : std::uint32_t {
  kAddressResolved = 0,
  kAddressError = 1,
  kRouteResolved = 2,
  kRouteError = 3,
  kConnectRequest = 4,
  kConnectResponse = 5,
  kUnreachable = 7,
  kRejected = 8,
  kEstablished = 9,
  kDisconnected = 10,
  kDeviceRemoval = 11,
  kMulticastJoin = 12,
  kTimeWaitExit = 15,
  // From rdma-core 60 on, a program and librdmacm write these to themselves.
  kUser = 18,
  kInternal = 19,
};

struct CmEvent {
  CmEventType type{};
  /// A negative errno, or the reason or status that the peer sent.
  std::int32_t status = 0;
  /// For a connect request, the listener.
  CmId id{};
  /// The id that a connect request brings.
  CmId new_id{};
  CmGroup group{};
  CmParameters parameters{};
  /// For a datagram service or a multicast group, where to send.
  AddressVector destination{};
  /// The argument of an event from `WriteCmEvent`. It has two halves, since nothing else here needs an
  /// alignment of eight.
  std::array<std::uint32_t, 2> argument{};
};

/// The reply carries the channel's socket. The daemon makes the socket readable by sending tokens of one
/// byte. Closing it destroys the channel and its ids.
struct OpenCmChannel {
  static constexpr RequestType kType = RequestType::kOpenCmChannel;
  /// If this is not zero, the channel's events show after random delays that `seed` decides.
  std::uint64_t is_perturbed = 0;
  std::uint64_t seed = 0;
  /// The devices that the channel's ids may use.
  Selector view{};
  struct Reply {
    CmChannel channel{};
  };
};

/// Says how many tokens the client must read from a channel's socket, because events have left the channel.
/// So the socket is readable exactly while an event waits.
struct SpentTokens {
  std::uint32_t count = 0;
};

struct TakeCmEvent {
  static constexpr RequestType kType = RequestType::kTakeCmEvent;
  CmChannel channel{};
  struct Reply {
    SpentTokens spent{};
    /// The event's id is `kNone` if no event was waiting.
    CmEvent event{};
  };
};

struct CreateCmId {
  static constexpr RequestType kType = RequestType::kCreateCmId;
  CmChannel channel{};
  PortSpace port_space{};
  QpType type{};
  struct Reply {
    CmId id{};
  };
};

struct DestroyCmId {
  static constexpr RequestType kType = RequestType::kDestroyCmId;
  CmId id{};
  using Reply = SpentTokens;
};

/// The id's unread events move with it. The tokens in the reply are those of the old channel.
struct MigrateCmId {
  static constexpr RequestType kType = RequestType::kMigrateCmId;
  CmId id{};
  CmChannel channel{};
  using Reply = SpentTokens;
};

struct SetCmOption {
  static constexpr RequestType kType = RequestType::kSetCmOption;
  enum class Option : std::uint32_t { kTypeOfService, kReuseAddress, kOwnFamilyOnly, kAckTimeout };
  CmId id{};
  Option option{};
  std::uint32_t value = 0;
  using Reply = Done;
};

struct BindCmId {
  static constexpr RequestType kType = RequestType::kBindCmId;
  CmId id{};
  SocketAddress address{};
  using Reply = Done;
};

struct Listen {
  static constexpr RequestType kType = RequestType::kListen;
  CmId id{};
  std::uint32_t backlog = 0;
  using Reply = Done;
};

struct ResolveAddress {
  static constexpr RequestType kType = RequestType::kResolveAddress;
  CmId id{};
  SocketAddress source{};
  SocketAddress destination{};
  /// The interface of a link-local destination. It goes by name, since the client may number its interfaces
  /// differently.
  InterfaceName scope{};
  std::uint32_t timeout_ms = 0;
  using Reply = Done;
};

struct ResolveRoute {
  static constexpr RequestType kType = RequestType::kResolveRoute;
  CmId id{};
  using Reply = Done;
};

struct QueryCmId {
  static constexpr RequestType kType = RequestType::kQueryCmId;
  CmId id{};
  struct Reply {
    /// Zero while the id has no device.
    std::uint64_t guid = 0;
    SocketAddress local{};
    SocketAddress remote{};
    AddressVector path{};
    /// Zero until there is a route.
    std::uint32_t mtu = 0;
    std::uint32_t ack_timeout = 0;
    std::uint32_t port = 0;
  };
};

/// Asks for the attributes that take the id's QP into a state, as `rdma_init_qp_attr` does.
struct PlanQpState {
  static constexpr RequestType kType = RequestType::kPlanQpState;
  CmId id{};
  QpState state{};
  struct Reply {
    Flags<QpAttribute> mask{};
    QpAttributes attributes{};
  };
};

struct Connect {
  static constexpr RequestType kType = RequestType::kConnect;
  CmId id{};
  CmParameters parameters{};
  using Reply = Done;
};

/// Accepts a connect request. With no parameters, it accepts a connect response.
struct Accept {
  static constexpr RequestType kType = RequestType::kAccept;
  CmId id{};
  CmParameters parameters{};
  using Reply = Done;
};

/// Of the parameters, only the private data counts.
struct Reject {
  static constexpr RequestType kType = RequestType::kReject;
  CmId id{};
  std::uint32_t reason = 0;
  CmParameters parameters{};
  using Reply = Done;
};

/// The program has seen data arrive, so the connection is established.
struct NotifyEstablished {
  static constexpr RequestType kType = RequestType::kNotifyEstablished;
  CmId id{};
  using Reply = Done;
};

struct Disconnect {
  static constexpr RequestType kType = RequestType::kDisconnect;
  CmId id{};
  using Reply = Done;
};

struct JoinGroup {
  static constexpr RequestType kType = RequestType::kJoinGroup;
  CmId id{};
  Gid address{};
  struct Reply {
    CmGroup group{};
  };
};

struct LeaveGroup {
  static constexpr RequestType kType = RequestType::kLeaveGroup;
  CmId id{};
  CmGroup group{};
  using Reply = SpentTokens;
};

/// Queues an event of type `kUser` or `kInternal` behind the id's others.
struct WriteCmEvent {
  static constexpr RequestType kType = RequestType::kWriteCmEvent;
  CmId id{};
  CmEventType type{};
  std::int32_t status = 0;
  std::array<std::uint32_t, 2> argument{};
  using Reply = Done;
};

constexpr bool is_written(CmEventType type) {
  return type == CmEventType::kUser || type == CmEventType::kInternal;
}

}  // namespace rocemu::abi
