// The messages of the control socket. Each request is one packet and gets one packet in reply.
//
//   request:  RequestHeader, then one of the structs below
//   reply:    ReplyHeader, then the request's Reply, or the reason as text if `error` is set
//
// No message has padding, so none can leak a process's uninitialised memory.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/abi/event.hpp"
#include "emulator/abi/limits.hpp"
#include "emulator/abi/ring.hpp"

namespace rocemu::abi {

/// Covers every layout in this folder. The two headers below never change.
inline constexpr std::uint32_t kVersion = 2;
inline constexpr std::size_t kMaxMessageSize = 12288;

enum class RequestType : std::uint32_t {
  kListDevices,
  kReport,
  kOpenDevice,
  kCloseDevice,
  kGetArena,
  kQueryPort,
  kCreateDomain,
  kRegisterRegion,
  kCreateChannel,
  kCreateCq,
  kCreateSrq,
  kCreateQp,
  kModifyQp,
  kQueryQp,
  kCreateAddressHandle,
  kDestroy,
  kAttachToGroup,
  kDetachFromGroup,
  kKillQp,
  kRemoveDevice,
  // Those of cm.hpp.
  kOpenCmChannel,
  kTakeCmEvent,
  kCreateCmId,
  kDestroyCmId,
  kMigrateCmId,
  kSetCmOption,
  kBindCmId,
  kListen,
  kResolveAddress,
  kResolveRoute,
  kQueryCmId,
  kPlanQpState,
  kConnect,
  kAccept,
  kReject,
  kNotifyEstablished,
  kDisconnect,
  kJoinGroup,
  kLeaveGroup,
  kOpenTap,
};

struct RequestHeader {
  std::uint32_t version = kVersion;
  RequestType type{};
};

struct ReplyHeader {
  std::int32_t error = 0;
};

struct Done {
  std::uint32_t unused = 0;
};

struct Created {
  Handle handle{};
};

/// Empty for a port that the kernel does not know.
using InterfaceName = std::array<char, 16>;

/// Programs run `ip` on the name that they are given, so it must exist.
constexpr const char* interface_for_programs(const InterfaceName& name) {
  return name.front() != '\0' ? name.data() : "lo";
}

struct DeviceIdentity {
  std::array<char, 24> name{};
  std::uint64_t guid = 0;
  InterfaceName interface{};
  /// Stays the same when another device is removed.
  std::uint16_t index = 0;
  std::uint16_t is_up = 0;
  /// Up to the last slot that is in use. The others are zero.
  std::uint32_t gid_count = 0;
  std::array<Gid, kGidTableSize> gids{};
};

struct ListDevices : Done {
  static constexpr RequestType kType = RequestType::kListDevices;
  struct Reply {
    std::uint64_t count = 0;
    std::array<DeviceIdentity, kMaxDevices> devices{};
  };
};

/// The reply carries a descriptor of a file that holds the report as JSON.
struct Report {
  static constexpr RequestType kType = RequestType::kReport;
  enum class Subject : std::uint32_t { kStatus, kCounters };
  Subject subject{};
  using Reply = Done;
};

/// Carries a descriptor of the client's memory. The reply carries the doorbell's memory, the eventfd
/// that wakes the engine, and the socket for asynchronous events, in that order.
struct OpenDevice {
  static constexpr RequestType kType = RequestType::kOpenDevice;
  std::uint64_t guid = 0;
  /// A writable byte at an address that no other address space has mapped, or zero.
  std::uint64_t canary = 0;
  using Reply = Done;
};

/// Once this is answered, the client's memory is never touched again.
struct CloseDevice : Done {
  static constexpr RequestType kType = RequestType::kCloseDevice;
  using Reply = Done;
};

/// The reply carries a descriptor of the arena that a `RingLocation` names.
struct GetArena {
  static constexpr RequestType kType = RequestType::kGetArena;
  std::uint64_t arena = 0;
  using Reply = Done;
};

struct QueryPort : Done {
  static constexpr RequestType kType = RequestType::kQueryPort;
  struct Reply {
    InterfaceName interface{};
    std::uint32_t is_up = 0;
    std::uint32_t mtu = 0;
    std::uint32_t pkey_violations = 0;
    std::uint32_t qkey_violations = 0;
    std::uint32_t gid_count = 0;
    std::array<Gid, kGidTableSize> gids{};
  };
};

struct CreateDomain : Done {
  static constexpr RequestType kType = RequestType::kCreateDomain;
  using Reply = Created;
};

struct RegisterRegion {
  static constexpr RequestType kType = RequestType::kRegisterRegion;
  Handle domain{};
  Flags<Access> access{};
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  /// The address by which work requests and peers name the region's first byte.
  std::uint64_t iova = 0;
  struct Reply {
    Handle handle{};
    std::uint32_t key = 0;
  };
};

/// The reply carries the channel's socket.
struct CreateChannel : Done {
  static constexpr RequestType kType = RequestType::kCreateChannel;
  using Reply = Created;
};

struct CreateCq {
  static constexpr RequestType kType = RequestType::kCreateCq;
  std::uint32_t depth = 0;
  Handle channel{};
  struct Reply {
    Handle handle{};
    std::uint32_t depth = 0;
    RingLocation ring{};
  };
};

struct CreateSrq {
  static constexpr RequestType kType = RequestType::kCreateSrq;
  Handle domain{};
  QueueSize size{};
  struct Reply {
    Handle handle{};
    QueueSize size{};
    std::uint32_t unused = 0;
    RingLocation ring{};
  };
};

struct CreateQp {
  static constexpr RequestType kType = RequestType::kCreateQp;
  QpType type{};
  Handle domain{};
  Handle send_cq{};
  Handle receive_cq{};
  Handle srq{};
  QpCapacity capacity{};
  struct Reply {
    Handle handle{};
    std::uint32_t qpn = 0;
    QpCapacity capacity{};
    std::uint32_t unused = 0;
    RingLocation send_ring{};
    /// For a QP on a shared receive queue, that queue's.
    RingLocation receive_ring{};
  };
};

struct ModifyQp {
  static constexpr RequestType kType = RequestType::kModifyQp;
  Handle qp{};
  Flags<QpAttribute> mask{};
  QpAttributes attributes{};
  using Reply = Done;
};

struct QueryQp {
  static constexpr RequestType kType = RequestType::kQueryQp;
  Handle qp{};
  using Reply = QpAttributes;
};

struct CreateAddressHandle {
  static constexpr RequestType kType = RequestType::kCreateAddressHandle;
  Handle domain{};
  AddressVector destination{};
  using Reply = Created;
};

struct AttachToGroup {
  static constexpr RequestType kType = RequestType::kAttachToGroup;
  Handle qp{};
  Gid group{};
  using Reply = Done;
};

struct DetachFromGroup : AttachToGroup {
  static constexpr RequestType kType = RequestType::kDetachFromGroup;
};

/// Each kind comes before the kinds that it uses.
enum class ObjectKind : std::uint32_t { kQp, kAddressHandle, kRegion, kSrq, kCq, kChannel, kDomain };
inline constexpr std::size_t kObjectKinds = 7;

struct Destroy {
  static constexpr RequestType kType = RequestType::kDestroy;
  ObjectKind kind{};
  Handle object{};
  using Reply = Done;
};

// Faults. They need no open device.

struct KillQp {
  static constexpr RequestType kType = RequestType::kKillQp;
  std::uint64_t guid = 0;
  std::uint32_t qpn = 0;
  std::uint32_t unused = 0;
  using Reply = Done;
};

struct RemoveDevice {
  static constexpr RequestType kType = RequestType::kRemoveDevice;
  std::uint64_t guid = 0;
  using Reply = Done;
};

/// The reply carries a socket whose messages are RoCEv2 frames. Those that are sent into it go to
/// `destination` from one of the daemon's addresses. Out of it come the headers of that host's packets for
/// QPs that do not exist. The daemon shuts it down once it has been shut down and is empty.
struct OpenTap {
  static constexpr RequestType kType = RequestType::kOpenTap;
  /// Zero leaves the choice to the daemon.
  Gid source{};
  Gid destination{};
  struct Reply {
    Gid source{};
    std::uint32_t mtu = 0;
  };
};

template <typename T>
concept Message =
    std::has_unique_object_representations_v<T> && sizeof(T) + sizeof(RequestHeader) <= kMaxMessageSize;

template <typename T>
concept Request = Message<T> && Message<typename T::Reply>;

}  // namespace rocemu::abi
