// The messages of the control socket. Each request is one packet and gets one packet in reply.
//
//   request:  RequestHeader, then one of the structs below
//   reply:    ReplyHeader, then the request's Reply, or the reason as text if `error` is set
//
// No message has padding, so none can leak a process's uninitialised memory.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/abi/device_names.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/abi/limits.hpp"
#include "emulator/abi/ring.hpp"

namespace rocemu::abi {

/// The version of every layout in this folder. The two headers below never change, so that a mismatch can be
/// reported.
inline constexpr std::uint32_t kVersion = 10;
inline constexpr std::size_t kMaxMessageSize = 12288;

enum class RequestType : std::uint32_t {
  kListPorts,
  kReport,
  kOpenDevice,
  kCloseDevice,
  kGetArena,
  kQueryPort,
  kAllocPd,
  kRegisterMr,
  kCreateChannel,
  kCreateCq,
  kCreateSrq,
  kCreateQp,
  kModifyQp,
  kQueryQp,
  kCreateAh,
  kDestroy,
  kAttachToGroup,
  kDetachFromGroup,
  kKillQp,
  kRemoveDevice,
  kOpenTap,
  kSetLink,
  kReregisterMr,
  kLocateOnDemand,
  kAllocMw,
  kAllocateDeviceMemory,
  kResizeCq,
  kModerateCq,
  kResizeSrq,
  kArmSrq,
  kQuerySrq,
  kOpenXrcDomain,
  kOpenQp,
  kBreakCq,
  kAddRules,
  kClearRules,
  kStartCapture,
  kStopCapture,
  kOpenTrace,
  kMapMr,
  kWatchMr,
  kOpenRuledCalls,
  kJudgeCall,
  kReportToRun,
  kFinishRun,
  kShowKey,
  kFindDevices,
  kOpenNode,
  kAddDevice,
  kCreateWq,
  kModifyWq,
  kCreateIndirectionTable,
  kCreateRssQp,
  kCreateFlowCounters,
  kReadFlowCounters,
  kCreateFlow,
  // The requests from here on are defined in cm.hpp.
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
  kWriteCmEvent,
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

/// The random number by which the processes of one `rocemu run` name it.
enum class RunId : std::uint64_t { kNone };

/// The name of a port's network interface. It is empty for a port that the kernel does not know.
using InterfaceName = std::array<char, 16>;

/// Programs run `ip` on the interface name that they are given, so a port with no interface shows "lo".
constexpr const char* interface_for_programs(const InterfaceName& name) {
  return name.front() != '\0' ? name.data() : "lo";
}

struct PortState {
  InterfaceName interface{};
  std::uint16_t is_up = 0;
  std::uint16_t gbps = 0;
  /// The number of GID slots up to the last one in use. An unused slot holds zeros.
  std::uint32_t gid_count = 0;
  std::array<Gid, kGidTableSize> gids{};
};

struct PciAddress {
  bool operator==(const PciAddress&) const = default;

  std::uint16_t domain = 0;
  std::uint8_t bus = 0;
  /// The device's number times eight, plus the function's.
  std::uint8_t slot = 0;
};

struct PortIdentity : PortState {
  /// The name that programs see, which devices on different nodes may share.
  Name device_name{};
  std::uint64_t guid = 0;
  /// The index stays the same when another device is removed.
  std::uint32_t device_index = 0;
  std::uint32_t number = 0;
  PciAddress pci{};
  /// -1 for none.
  std::int16_t numa_node = -1;
  /// Non-zero if the port's addresses are those of a real interface in a node's network namespace.
  std::uint16_t is_in_cluster = 0;
};

struct PkeyTable {
  std::uint32_t count = 0;
  std::array<std::uint16_t, kMaxPkeys> values{};
};

/// Lists the ports of the devices, in order.
struct ListPorts {
  static constexpr RequestType kType = RequestType::kListPorts;
  Selector view{};
  struct Reply {
    /// Every device has the same limits and P_Key table.
    Limits limits{};
    PkeyTable pkeys{};
    std::uint32_t count = 0;
    std::array<PortIdentity, kMaxDevices> ports{};
  };
};

/// The reply carries a descriptor of a file that holds the report as JSON.
struct Report {
  static constexpr RequestType kType = RequestType::kReport;
  enum class Subject : std::uint32_t { kStatus, kCounters, kQps, kBusyQps, kIncidents, kRules, kResources };
  Subject subject{};
  // These narrow a report on QPs, incidents or resources, unless they are zero.
  std::uint32_t qpn = 0;
  std::uint64_t guid = 0;
  using Reply = Done;
};

/// Carries a descriptor of the client's memory. The reply carries the doorbell's memory, the eventfd
/// that wakes the engine, and the socket for asynchronous events, in that order.
struct OpenDevice {
  static constexpr RequestType kType = RequestType::kOpenDevice;
  std::uint64_t guid = 0;
  /// The address of the client's identity page, or zero if it has none. No other address space maps that
  /// address, and the daemon overwrites eight bytes there.
  std::uint64_t identity_page = 0;
  RunId run{};
  /// Non-zero if queues and inline data must be no larger than the client asks.
  std::uint64_t has_exact_sizes = 0;
  struct Reply {
    Limits limits{};
    PkeyTable pkeys{};
    std::uint16_t port_count = 0;
    /// Non-zero if the daemon runs with `--map-private`.
    std::uint16_t moves_private_pages = 0;
  };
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

struct QueryPort {
  static constexpr RequestType kType = RequestType::kQueryPort;
  std::uint32_t port = kFirstPort;
  struct Reply : PortState {
    std::uint32_t mtu = 0;
    std::uint32_t pkey_violations = 0;
    std::uint32_t qkey_violations = 0;
  };
};

/// Allocates a PD. If `base` names a PD, the result is a parent domain, which shares the keys of that PD.
struct AllocPd {
  static constexpr RequestType kType = RequestType::kAllocPd;
  Handle base{};
  using Reply = Created;
};

struct CreatedKey {
  Handle handle{};
  std::uint32_t key = 0;
};

struct RegisterMr {
  static constexpr RequestType kType = RequestType::kRegisterMr;
  Handle pd{};
  Flags<Access> access{};
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  /// The address by which work requests and peers name the MR's first byte.
  std::uint64_t iova = 0;
  Handle device_memory{};
  /// The null MR reads as zeros and discards writes, at any address.
  std::uint16_t is_null = 0;
  /// The address is that of the library's own mapping of a dma-buf.
  std::uint16_t is_dma_buf = 0;
  using Reply = CreatedKey;

  /// An implicit MR is the whole address space, on demand.
  constexpr bool is_implicit() const {
    return access.has(Access::kOnDemand) && address == 0 && length == UINT64_MAX;
  }
};

/// Changes an MR. It keeps its key, and the key becomes valid again if it was invalidated.
struct ReregisterMr {
  static constexpr RequestType kType = RequestType::kReregisterMr;
  Handle mr{};
  std::uint32_t unused = 0;
  RegisterMr replacement{};
  using Reply = Done;
};

/// Asks the daemon to map a part of an MR, and carries a descriptor of the shared memory behind that part. If
/// this fails, the daemon reaches the part like any other memory.
struct MapMr {
  static constexpr RequestType kType = RequestType::kMapMr;
  Handle mr{};
  std::uint32_t is_writable = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  /// The offset of `address` in the file.
  std::uint64_t offset = 0;
  using Reply = Done;
};

/// Has the device note the first DMA to a range of the client's memory through this MR, and asks whether
/// there has been one. A length of zero only asks.
struct WatchMr {
  static constexpr RequestType kType = RequestType::kWatchMr;
  Handle mr{};
  std::uint32_t unused = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  struct Reply {
    std::uint64_t address = 0;
    /// Zero if there has been no such DMA.
    std::uint64_t length = 0;
    std::uint64_t is_write = 0;
  };
};

/// Asks where a part of an on-demand MR lies in the client's memory.
struct LocateOnDemand {
  static constexpr RequestType kType = RequestType::kLocateOnDemand;
  Handle pd{};
  Flags<Access> rights{};
  Sge sge{};
  struct Reply {
    std::uint64_t address = 0;
  };
};

struct AllocMw {
  static constexpr RequestType kType = RequestType::kAllocMw;
  Handle pd{};
  MwType type{};
  using Reply = CreatedKey;
};

/// Device memory lies in the client's process, where the device reaches it like any other memory. The daemon
/// only counts it against `max_dm_size`.
struct AllocateDeviceMemory {
  static constexpr RequestType kType = RequestType::kAllocateDeviceMemory;
  std::uint64_t size = 0;
  using Reply = Created;
};

/// May carry the descriptor of a file. All clients that pass the same file get the same XRC domain.
struct OpenXrcDomain {
  static constexpr RequestType kType = RequestType::kOpenXrcDomain;
  std::uint16_t may_create = 0;
  std::uint16_t must_create = 0;
  using Reply = Created;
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
  Handle parent_domain{};
  std::uint32_t has_timestamps = 0;
  struct Reply {
    Handle handle{};
    std::uint32_t depth = 0;
    RingLocation ring{};
  };
};

/// A resize takes two requests. The first only allocates the new ring, so a client that cannot map it has
/// lost nothing. The second has `is_final`, and moves the entries while the client leaves both rings alone.
struct Resize {
  Handle queue{};
  std::uint32_t depth = 0;
  std::uint32_t is_final = 0;
  struct Reply {
    std::uint64_t depth = 0;
    RingLocation ring{};
  };
};

struct ResizeCq : Resize {
  static constexpr RequestType kType = RequestType::kResizeCq;
};

struct ResizeSrq : Resize {
  static constexpr RequestType kType = RequestType::kResizeSrq;
};

/// A CQ's event is held back until there are `count` completions, or until the first of them is `period_us`
/// old.
struct Moderation {
  std::uint16_t count = 0;
  std::uint16_t period_us = 0;
};

struct ModerateCq {
  static constexpr RequestType kType = RequestType::kModerateCq;
  Handle cq{};
  Moderation moderation{};
  using Reply = Done;
};

/// Only an XRC SRQ has `xrc_domain` and `cq`.
struct CreateSrq {
  static constexpr RequestType kType = RequestType::kCreateSrq;
  Handle pd{};
  QueueSize size{};
  Handle xrc_domain{};
  Handle cq{};
  struct Reply {
    Handle handle{};
    QueueSize size{};
    std::uint32_t xrc_number = 0;
    RingLocation ring{};
  };
};

/// Asks for one event, when fewer receives than `limit` are left. Zero disarms it.
struct ArmSrq {
  static constexpr RequestType kType = RequestType::kArmSrq;
  Handle srq{};
  std::uint32_t limit = 0;
  using Reply = Done;
};

struct QuerySrq {
  static constexpr RequestType kType = RequestType::kQuerySrq;
  Handle srq{};
  struct Reply {
    std::uint32_t limit = 0;
  };
};

/// An XRC_SEND QP has no receives, and an XRC_RECV QP has nothing but its XRC domain.
struct CreateQp {
  static constexpr RequestType kType = RequestType::kCreateQp;
  QpType type{};
  Handle pd{};
  Handle send_cq{};
  Handle receive_cq{};
  Handle srq{};
  QpCapacity capacity{};
  Handle xrc_domain{};
  /// Only a raw packet QP can.
  std::uint32_t strips_vlan = 0;
  struct Reply {
    Handle handle{};
    std::uint32_t qpn = 0;
    QpCapacity capacity{};
    RingLocation send_ring{};
    /// For a QP on an SRQ, this is the SRQ's ring.
    RingLocation receive_ring{};
  };
};

/// Opens another handle to an XRC_RECV QP. The QP lasts until all its handles are destroyed.
struct OpenQp {
  static constexpr RequestType kType = RequestType::kOpenQp;
  Handle xrc_domain{};
  std::uint32_t qpn = 0;
  using Reply = Created;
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

struct CreateAh {
  static constexpr RequestType kType = RequestType::kCreateAh;
  Handle pd{};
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
enum class ObjectKind : std::uint32_t {
  kFlow,
  kFlowCounters,
  kQp,
  kIndirectionTable,
  kWq,
  kAddressHandle,
  kMw,
  kMr,
  kDeviceMemory,
  kSrq,
  kXrcDomain,
  kCq,
  kChannel,
  kParentDomain,
  kPd
};
inline constexpr std::size_t kObjectKinds = static_cast<std::size_t>(ObjectKind::kPd) + 1;

struct Destroy {
  static constexpr RequestType kType = RequestType::kDestroy;
  ObjectKind kind{};
  Handle object{};
  using Reply = Done;
};

/// The reply carries a socket whose messages are RoCEv2 frames. Frames that are written to it go to
/// `destination`, from one of the daemon's addresses. Reading it gives the headers of that host's packets for
/// QPs that do not exist. The daemon shuts the socket down once the client has done so and no frame is left
/// in it.
struct OpenTap {
  static constexpr RequestType kType = RequestType::kOpenTap;
  /// Zero leaves the choice to the daemon.
  Gid source{};
  Gid destination{};
  /// Frames go out as they are written, and come in with their payloads. That host's MADs come here too.
  std::uint32_t is_verbatim = 0;
  struct Reply {
    Gid source{};
    std::uint32_t mtu = 0;
    std::array<std::byte, 6> source_mac{};
    std::array<std::byte, 6> destination_mac{};
    std::uint32_t vlan_id = 0;
  };
};

template <typename T>
concept Message =
    std::has_unique_object_representations_v<T> && sizeof(T) + sizeof(RequestHeader) <= kMaxMessageSize;

template <typename T>
concept Request = Message<T> && Message<typename T::Reply>;

}  // namespace rocemu::abi
