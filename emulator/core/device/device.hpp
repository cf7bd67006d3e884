// One RDMA device. It does no I/O and reads no clock: frames and the time go in, and frames,
// completions and the next deadline come out.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/core/device/barrier.hpp"
#include "emulator/core/device/destroyed_qps.hpp"
#include "emulator/core/device/multicast_groups.hpp"
#include "emulator/core/device/overdue_qps.hpp"
#include "emulator/core/device/packet_run.hpp"
#include "emulator/core/device/port.hpp"
#include "emulator/core/device/scheduler.hpp"
#include "emulator/core/device/xrc_domains.hpp"
#include "emulator/core/memory/zero_space.hpp"

namespace rocemu::device {

struct PortConfig : transport::PortSettings {
  MulticastGroups::OnMembership on_membership{};
};

struct DeviceConfig {
  std::string name;
  PortConfig port;
  memory::KeyTable::RandomSource random;
  /// Where QP numbers start. Devices that differ in this expose programs that mix up two QPs' numbers.
  std::uint32_t first_qpn = abi::kFirstQpNumber;
  abi::Limits limits{};
};

/// The settings of a port that a real link can change while the daemon runs.
struct PortStatus {
  wire::MacAddress mac{};
  std::vector<wire::IpAddress> gids;
  std::uint32_t mtu = 0;
  bool is_up = false;
  std::string interface;
};

/// Objects are created through a `Context`. Every context must be destroyed before its device.
class Device final : private transport::FirstRequestSink {
 public:
  explicit Device(DeviceConfig config);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  /// Ports can be added only before the device's first context.
  Port& add_port(PortConfig config);

  /// Names all the devices on the built-in switch, this one included. A device on a wire has no neighbours.
  void set_neighbours(std::vector<const Device*> devices) { overdue_.set_neighbours(std::move(devices)); }

  const std::string& name() const { return name_; }
  /// The GUID derives from the first port's MAC address, as it does for RoCE devices on Linux.
  std::uint64_t guid() const { return guid_; }
  const abi::Limits& limits() const { return limits_; }
  std::deque<Port>& ports() { return ports_; }
  const std::deque<Port>& ports() const { return ports_; }
  /// Throws an `ErrnoError` if there is no such port.
  Port& port(std::uint32_t number = abi::kFirstPort) { return ports_[index_of_port(number)]; }
  const Port& port(std::uint32_t number = abi::kFirstPort) const { return ports_[index_of_port(number)]; }
  /// The sum over all ports. Events that concern no port are counted on the first port.
  transport::Counters counters() const;
  /// How many objects of a kind exist, over all contexts.
  std::uint32_t count(abi::ObjectKind kind) const {
    return object_counts_.at(static_cast<std::size_t>(kind));
  }
  const MulticastGroups& groups() const { return groups_; }
  const memory::KeyTable& keys() const { return keys_; }
  const std::unordered_map<wire::Qpn, ScheduledQp*>& qps() const { return qps_; }
  /// Returns null if there is no such QP.
  ScheduledQp* find_qp(wire::Qpn qpn) const;
  const DestroyedQps& destroyed_qps() const { return destroyed_qps_; }
  bool has_rules() const { return ports_.front().network_->has_fault_rules(); }
  /// The last time that the device has been given.
  Time now() const { return moderation_timers_.now; }

  /// Raises the port and GID events. Returns false if nothing has changed.
  bool update_port(Port& port, const PortStatus& status);
  /// A port that is cut off is down, and loses every frame either way.
  void set_cut(Port& port, bool is_cut);

  /// Fails a QP on purpose. Throws an `ErrnoError` if there is no such QP, or if it is not running.
  void kill_qp(wire::Qpn qpn);
  /// Fails a QP's send CQ on purpose. Throws an `ErrnoError` if there is no such CQ.
  void break_cq(wire::Qpn qpn);
  /// A removed device receives nothing and retransmits nothing. It sends its pending packets once, so that
  /// peers hear of their disconnects.
  void remove();
  bool is_removed() const { return ports_.front().is_removed(); }

  /// A device has no barrier while one thread runs all the devices.
  void set_barrier(Barrier* barrier) { barrier_ = barrier; }
  /// No other device runs while the guard lives, so the caller may read them.
  Barrier::Guard act_alone() const { return {barrier_, Barrier::Scope::kAllDevices}; }

  /// The frames may have any content. When this returns, all their payload is placed.
  void receive(Port& port, std::span<const Bytes> frames, Time now);

  bool wants_to_transmit(const Port& port) const {
    return scheduler_.has_ready_qps(port.number) || !port.pending_acks_.empty() ||
           port.cm_.wants_to_transmit() || std::ranges::any_of(port.taps_, &Tap::wants_to_transmit);
  }
  /// Builds frames in an empty batch, and returns how many to send. A port that is cut off loses them all.
  std::size_t transmit(Port& port, transport::FrameBatch& batch, Time now);

  Time next_deadline() const;
  /// True while an ACK timeout waits for a port to handle its frames. No deadline tells when that is done.
  bool has_overdue_qps() const { return !is_removed() && !overdue_.is_empty(); }
  /// Lets QPs go on that waited for their rate, or for frames to be handled. Returns true if there were any.
  bool resume(Time now);
  /// Resumes, and then runs the timers. On a wire, the caller should first have received all the frames that
  /// arrived before `now`.
  void expire(Time now);

 private:
  friend class Context;

  bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) override;
  Barrier::Guard lock_cm_state() const { return {barrier_, Barrier::Scope::kCmState}; }
  std::size_t index_of_port(std::uint32_t number) const {
    return find_port(local_ports_, number, "port_num").number - std::size_t{abi::kFirstPort};
  }
  bool update_state(Port& port);
  void raise(const Port& port, abi::EventType type);

  ScheduledQp& qp_to_fault(wire::Qpn qpn) const;
  void fill(Port& port, transport::FrameBatch& batch, Time now);
  static void note_departures(Port& port, transport::FrameBatch& batch, Time now);
  void receive_burst(Port& port, std::span<const Bytes> frames, Time now);
  /// Parses and checks a frame. False if it is dropped, or has joined the run of the packet before it.
  bool needs_routing(Port& port, Bytes frame, Time now);
  bool admit(Port& port, const wire::Packet& packet, Time now) const;
  /// Handles a packet for QP 1, for a multicast group, or for a QP that does not exist.
  void receive_otherwise(Port& port, const wire::Packet& packet, Time now);
  std::optional<transport::Counter> reason_to_drop(Port& port, const wire::Packet& packet) const;
  static bool passes_icrc_check(Port& port, const wire::Packet& packet);
  bool settle_overdue();
  wire::Qpn unused_qpn();
  void save_pending_acks(ScheduledQp& qp);
  void fail_qps_of_overrun_cqs();

  std::string name_;
  std::uint64_t guid_;
  abi::Limits limits_;
  Barrier* barrier_ = nullptr;
  memory::KeyTable::RandomSource random_;
  std::deque<Port> ports_;
  std::vector<transport::LocalPort*> local_ports_;
  memory::KeyTable keys_;
  memory::ZeroSpace null_space_;
  transport::ModerationTimers moderation_timers_;
  transport::OverrunCqs overrun_cqs_;
  PacketRun run_;
  Scheduler scheduler_;
  OverdueQps overdue_{*this, scheduler_};
  MulticastGroups groups_;
  XrcDomains xrc_domains_;
  std::set<transport::EventSink*> clients_;

  std::unordered_map<wire::Qpn, ScheduledQp*> qps_;
  DestroyedQps destroyed_qps_;
  std::uint32_t next_qpn_;
  std::uint64_t qps_created_ = 0;
  std::array<std::uint32_t, abi::kObjectKinds> object_counts_{};
  std::array<std::uint32_t, abi::kObjectKinds> last_numbers_{};
  std::uint64_t device_memory_in_use_ = 0;
};

}  // namespace rocemu::device
