// One RDMA adapter. It does no I/O and reads no clock: frames and the time go in, and frames,
// completions and the next deadline come out.
#pragma once

#include <set>
#include <unordered_map>

#include "emulator/abi/control.hpp"
#include "emulator/core/device/barrier.hpp"
#include "emulator/core/device/destroyed_qps.hpp"
#include "emulator/core/device/multicast_groups.hpp"
#include "emulator/core/device/overdue_qps.hpp"
#include "emulator/core/device/port.hpp"
#include "emulator/core/device/scheduler.hpp"
#include "emulator/core/device/xrc_domains.hpp"
#include "emulator/core/memory/zero_space.hpp"

namespace rocemu::device {

struct PortConfig : transport::LocalPort {
  MulticastGroups::OnMembership on_membership{};
  /// For a port of a switch that has a rate.
  std::optional<fabric::SwitchSettings> switch_queue{};
};

struct DeviceConfig {
  std::string name;
  PortConfig port;
  memory::KeyTable::RandomSource random;
  /// Where QP numbers start. Devices that differ in this expose programs that mix up two QPs' numbers.
  std::uint32_t first_qpn = abi::kFirstQpNumber;
  abi::Limits limits{};
  /// May be null. They can be shared with other devices, and must outlive them.
  fabric::RuleSet* rules = nullptr;
};

/// What a real link can change.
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

  /// Only before the first context.
  Port& add_port(PortConfig config);

  /// For the built-in switch, once each port is plugged into that: all its devices, this one included.
  void set_neighbours(std::vector<const Device*> devices) { overdue_.set_neighbours(std::move(devices)); }

  const std::string& name() const { return name_; }
  /// From the first MAC address, as Linux gives it to RoCE devices.
  std::uint64_t guid() const { return guid_; }
  const abi::Limits& limits() const { return limits_; }
  std::deque<Port>& ports() { return ports_; }
  const std::deque<Port>& ports() const { return ports_; }
  /// Throws a refusal if there is no such port.
  Port& port(std::uint32_t number = abi::kFirstPort) const {
    return static_cast<Port&>(find_port(local_ports_, number, "port_num"));
  }
  /// Over all ports. What concerns no port is counted on the first.
  transport::Counters counters() const;
  /// Over all contexts.
  std::uint32_t count(abi::ObjectKind kind) const {
    return object_counts_.at(static_cast<std::size_t>(kind));
  }
  const MulticastGroups& groups() const { return groups_; }
  const memory::KeyTable& keys() const { return keys_; }
  const std::unordered_map<wire::Qpn, ScheduledQp*>& qps() const { return qps_; }
  /// Null if there is none.
  ScheduledQp* find_qp(wire::Qpn qpn) const;
  const DestroyedQps& destroyed_qps() const { return destroyed_qps_; }
  bool has_rules() const { return rules_ != nullptr && !rules_->is_empty(); }
  /// The last time that it has been given.
  Time now() const { return held_events_.now; }

  /// Raises the port and GID events. False if nothing has changed.
  bool update_port(Port& port, const PortStatus& status);
  /// A port that is cut off is down, and loses every frame either way.
  void set_cut(Port& port, bool is_cut);

  /// Every frame that is held back goes on at once.
  void hasten_held_frames();
  /// Throws a refusal if there is no such QP, or if it is not running.
  void kill_qp(wire::Qpn qpn);
  /// The CQ of that QP's sends fails. Throws a refusal if there is none.
  void break_cq(wire::Qpn qpn);
  /// From now on it receives nothing and repeats nothing. What it still has to say goes out once, so that
  /// peers hear of their disconnects.
  void remove();
  bool is_removed() const { return ports_.front().is_removed(); }

  /// Null while one thread runs all the devices.
  void set_barrier(Barrier* barrier) { gate_ = barrier; }
  [[nodiscard]] Barrier::Passage act_alone() const {
    if (gate_ != nullptr) gate_->enter();
    return Barrier::Passage{gate_};
  }

  /// Frames of any content. When this returns, all their payload is placed.
  void receive(Port& port, std::span<const Bytes> frames, Time now);

  bool wants_to_transmit(const Port& port) const {
    return port.sends_again_at() <= now() && has_frames_for(port);
  }
  /// Builds frames in the first buffers, shrinks those to size, and returns how many there are.
  std::size_t transmit(Port& port, std::span<MutableBytes> buffers, Time now);

  Time next_deadline() const;
  /// Lets frames and QPs go on that were only waiting for their time, or for frames to be handled. True if
  /// there were any.
  bool resume(Time now);
  /// That, and the timers. On a wire, all the frames that arrived before `now` should have been received.
  void expire(Time now);

 private:
  friend class Context;

  bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) override;
  bool has_frames_for(const Port& port) const {
    return scheduler_.has_ready_qps(port.number) || port.held_out_.next_due() <= now() ||
           !port.pending_acks_.empty() || port.cm_.wants_to_transmit() ||
           std::ranges::any_of(port.taps_, &Tap::wants_to_transmit);
  }
  bool update_state(Port& port);
  void raise(const Port& port, abi::EventType type);

  // Frames that pass fault rules or a switch's queue: device_faults.cpp
  fabric::Passage passage_in(const Port& port, const wire::Packet& packet, std::size_t frame_size) const;
  void hold_arrival(Port& port, Bytes frame, Time now);
  bool release_arrivals(Port& port, Time now);
  void count_handled(Port& port, Time now) const;
  std::optional<transport::Cause> forced_refusal(const Port& port, const ScheduledQp& qp,
                                                 const wire::Packet& packet);
  /// Traces the frame, and holds it back if `is_held`.
  void see_off(Port& port, MutableBytes frame, wire::Qpn sender, bool is_held, Time now);
  static std::size_t release_departures(Port& port, std::span<MutableBytes> buffers, Time now);

  ScheduledQp& qp_to_fault(wire::Qpn qpn) const;
  void fill(Port& port, transport::FrameBatch& batch, Time now);
  void receive_burst(Port& port, std::span<const Bytes> frames, Time now);
  bool admit(Port& port, const wire::Packet& packet, Time now) const;
  /// For a packet that is not for one QP of a client.
  void receive_otherwise(Port& port, const wire::Packet& packet, Time now);
  std::optional<transport::Counter> reason_to_drop(Port& port, const wire::Packet& packet) const;
  bool settle_overdue();
  wire::Qpn unused_qpn();
  void save_pending_acks(ScheduledQp& qp) const;
  void fail_qps_of_overrun_cqs();

  std::string name_;
  std::uint64_t guid_;
  abi::Limits limits_;
  fabric::RuleSet* rules_;
  Barrier* gate_ = nullptr;
  memory::KeyTable::RandomSource random_;
  std::deque<Port> ports_;
  std::vector<transport::LocalPort*> local_ports_;
  memory::KeyTable keys_;
  memory::ZeroSpace null_space_;
  transport::HeldEvents held_events_;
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
  std::uint64_t device_memory_in_use_ = 0;
  std::uint64_t overruns_handled_ = 0;
};

}  // namespace rocemu::device
