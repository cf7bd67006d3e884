// One RDMA adapter. It does no I/O and reads no clock: frames and the time go in, and frames,
// completions and the next deadline come out.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/cm/agent.hpp"
#include "emulator/device/multicast_groups.hpp"
#include "emulator/device/scheduler.hpp"

namespace rocemu::device {

struct DeviceConfig {
  std::string name;
  transport::LocalPort port;
  memory::KeyTable::RandomSource random;
  /// Where QP numbers start. Devices that differ in this expose programs that mix up two QPs' numbers.
  std::uint32_t first_qpn = abi::kFirstQpNumber;
  MulticastGroups::OnMembership on_membership{};
};

/// What a real link can change.
struct PortStatus {
  wire::MacAddress mac{};
  std::vector<wire::IpAddress> gids;
  std::uint32_t mtu = 0;
  bool is_up = false;
  std::string interface;
};

/// Sends and receives packets with no QP behind them.
class Tap {
 public:
  virtual ~Tap() = default;
  virtual bool wants_to_transmit() const = 0;
  virtual void transmit(transport::FrameBatch& batch) = 0;
  /// Is offered each packet for a QP that does not exist. True if it takes it.
  virtual bool take(const wire::Packet& packet) = 0;
};

/// Objects are created through a `Context`. Every context must be destroyed before its device.
class Device {
 public:
  explicit Device(DeviceConfig config);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const std::string& name() const { return name_; }
  /// From the first MAC address, as Linux gives it to RoCE devices.
  std::uint64_t guid() const { return guid_; }
  const transport::LocalPort& port() const { return port_; }
  const transport::Counters& counters() const { return counters_; }
  /// For what happens in the port.
  void count(transport::Counter counter, std::uint64_t amount) { counters_.add(counter, amount); }
  /// Raises the port and GID events. False if nothing has changed.
  bool update_port(const PortStatus& status);
  /// Over all contexts.
  std::uint32_t count(abi::ObjectKind kind) const {
    return object_counts_.at(static_cast<std::size_t>(kind));
  }

  cm::Agent& cm() { return cm_; }
  const cm::Agent& cm() const { return cm_; }
  const MulticastGroups& groups() const { return groups_; }

  void attach(Tap& tap) { taps_.push_back(&tap); }
  void detach(Tap& tap) { std::erase(taps_, &tap); }

  /// Throws a refusal if there is no such QP, or if it is not running.
  void kill_qp(wire::Qpn qpn);
  /// From now on it receives nothing and repeats nothing. What it still has to say goes out once, so that
  /// peers hear of their disconnects.
  void remove() { is_removed_ = true; }
  bool is_removed() const { return is_removed_; }

  /// Frames of any content. When this returns, all their payload is placed.
  void receive(std::span<const Bytes> frames, Time now);

  bool wants_to_transmit() const {
    return scheduler_.has_ready_qps() || !last_words_.empty() || cm_.wants_to_transmit() ||
           std::ranges::any_of(taps_, &Tap::wants_to_transmit);
  }
  /// Builds frames in the first buffers, shrinks those to size, and returns how many there are.
  std::size_t transmit(std::span<MutableBytes> buffers, Time now);

  Time next_deadline() const {
    return is_removed_ ? kNever : std::min(scheduler_.next_deadline(), cm_.next_deadline());
  }
  void expire(Time now);

 private:
  friend class Context;

  void receive_burst(std::span<const Bytes> frames, Time now);
  bool admit(Bytes frame, wire::Packet& packet);
  /// For a packet that is not for one QP of a client.
  void receive_otherwise(const wire::Packet& packet, Time now);
  std::optional<transport::Counter> reason_to_drop(Bytes frame, wire::Packet& packet) const;
  ScheduledQp* find_qp(wire::Qpn qpn) const;
  wire::Qpn unused_qpn();
  void save_last_words(ScheduledQp& qp);
  void fail_qps_of_overrun_cqs();

  std::string name_;
  transport::LocalPort port_;
  std::uint64_t guid_;
  transport::Counters counters_;
  memory::KeyTable keys_;
  Scheduler scheduler_;
  cm::Agent cm_;
  MulticastGroups groups_;
  std::set<transport::EventSink*> clients_;
  std::vector<Tap*> taps_;
  std::unordered_map<wire::Qpn, ScheduledQp*> qps_;
  std::uint32_t next_qpn_;
  std::array<std::uint32_t, abi::kObjectKinds> object_counts_{};
  std::uint64_t overruns_handled_ = 0;
  bool is_removed_ = false;
  /// Acknowledgements that QPs still owed when they were destroyed or reset.
  std::deque<std::vector<std::byte>> last_words_;
};

}  // namespace rocemu::device
