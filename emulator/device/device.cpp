#include "emulator/device/device.hpp"

#include <utility>

#include "emulator/abi/refusal.hpp"
#include "wire/format.hpp"

namespace rocemu::device {
namespace {

using transport::Counter;

Counter counter_for(wire::ParseError error) {
  switch (error) {
    case wire::ParseError::kNotRoce: break;
    case wire::ParseError::kTruncated: return Counter::kDropTruncated;
    case wire::ParseError::kBadIpHeader: return Counter::kDropBadIpHeader;
    case wire::ParseError::kBadIpChecksum: return Counter::kDropBadIpChecksum;
    case wire::ParseError::kFragment: return Counter::kDropFragment;
    case wire::ParseError::kBadLength: return Counter::kDropBadLength;
    case wire::ParseError::kBadTransportVersion: return Counter::kDropBadVersion;
  }
  return Counter::kDropNotRoce;
}

}  // namespace

Device::Device(DeviceConfig config)
    : name_{std::move(config.name)},
      port_{std::move(config.port)},
      guid_{port_.mac.eui64()},
      keys_{config.random},
      cm_{port_, guid_, counters_, config.random},
      groups_{std::move(config.on_membership)},
      next_qpn_{config.first_qpn} {}

bool Device::update_port(const PortStatus& status) {
  const auto raise = [&](abi::EventType type) {
    for (transport::EventSink* client : clients_) client->deliver(abi::Handle::kNone, {.type = type});
  };
  const bool has_new_state = std::exchange(port_.is_up, status.is_up) != status.is_up;
  const bool has_new_gids = std::exchange(port_.gids, status.gids) != status.gids;
  const bool has_new_mtu = std::exchange(port_.mtu, status.mtu) != status.mtu;
  port_.mac = status.mac;
  port_.interface = status.interface;
  if (has_new_state) raise(status.is_up ? abi::EventType::kPortActive : abi::EventType::kPortError);
  if (has_new_state && !status.is_up) counters_.add(Counter::kLinkDowned);
  if (has_new_gids) raise(abi::EventType::kGidChange);
  return has_new_state || has_new_gids || has_new_mtu;
}

void Device::receive(std::span<const Bytes> frames, Time now) {
  while (!frames.empty()) {
    const std::size_t count = std::min(frames.size(), transport::kBurstSize);
    receive_burst(frames.first(count), now);
    frames = frames.subspan(count);
  }
  fail_qps_of_overrun_cqs();
}

// Consecutive packets for one QP are a run, whose payload is placed with one memory access.
void Device::receive_burst(std::span<const Bytes> frames, Time now) {
  ScheduledQp* current = nullptr;
  const auto end_run = [&] {
    if (current == nullptr) return;
    current->end_burst();
    scheduler_.activate(*current);
  };

  wire::Packet packet;
  for (const Bytes frame : frames) {
    if (!admit(frame, packet)) continue;
    ScheduledQp* qp =
        packet.route.destination_mac == port_.mac ? find_qp(packet.headers.bth.dest_qp) : nullptr;
    if (qp != current) end_run();
    current = qp;
    if (qp != nullptr) {
      qp->receive(packet, now);
    } else {
      receive_otherwise(packet, now);
    }
  }
  end_run();
}

bool Device::admit(Bytes frame, wire::Packet& packet) {
  counters_.add(Counter::kReceivedPackets);
  counters_.add(Counter::kReceivedBytes, frame.size());
  const std::optional<Counter> reason = reason_to_drop(frame, packet);
  if (reason) counters_.add(*reason);
  return !reason;
}

std::optional<Counter> Device::reason_to_drop(Bytes frame, wire::Packet& packet) const {
  if (is_removed_) return Counter::kDropDeviceRemoved;
  if (const auto error = wire::parse(frame, packet)) return counter_for(*error);
  const wire::IpAddress& destination = packet.route.destination;
  const bool is_multicast = packet.route.destination_mac != port_.mac;
  if (is_multicast &&
      !(destination.is_multicast() && packet.route.destination_mac == destination.group_mac()))
    return Counter::kDropWrongMac;
  if (vlan_id(packet.route.vlan) != vlan_id(port_.vlan)) return Counter::kDropWrongVlan;
  if (is_multicast && groups_.members_of(destination).empty()) return Counter::kDropNotJoined;
  if (!packet.has_good_icrc()) return Counter::kDropBadIcrc;
  if (!is_multicast && !port_.has_address(destination)) return Counter::kDropWrongIp;
  if (packet.opcode().family() == wire::Family::kCongestionNotice) return Counter::kDropCongestionNotice;
  return std::nullopt;
}

void Device::receive_otherwise(const wire::Packet& packet, Time now) {
  const bool is_multicast = packet.route.destination.is_multicast();
  if (packet.headers.bth.dest_qp != (is_multicast ? wire::kMulticastQp : wire::kManagementQp)) {
    if (std::ranges::none_of(taps_, [&](Tap* tap) { return tap->take(packet); }))
      counters_.add(Counter::kDropUnknownQp);
    return;
  }
  if (!is_multicast) return cm_.receive(packet, now);

  counters_.add(Counter::kMulticastPackets);
  for (const wire::Qpn member : groups_.members_of(packet.route.destination)) {
    ScheduledQp& qp = *qps_.at(member);
    qp.receive(packet, now);
    qp.end_burst();
  }
}

std::size_t Device::transmit(std::span<MutableBytes> buffers, Time now) {
  transport::FrameBatch batch{buffers};
  for (; !last_words_.empty() && batch.room() > 0; last_words_.pop_front())
    batch.add_copy(last_words_.front());
  // Before the QPs, so that data does not overtake the RTU of its connection.
  cm_.transmit(batch, now);
  scheduler_.transmit(batch, now);
  for (Tap* tap : taps_) tap->transmit(batch);

  counters_.add(Counter::kSentPackets, batch.size());
  for (const MutableBytes frame : buffers.first(batch.size()))
    counters_.add(Counter::kSentBytes, frame.size());
  fail_qps_of_overrun_cqs();
  return batch.size();
}

void Device::expire(Time now) {
  if (is_removed_) return;
  cm_.expire(now);
  scheduler_.expire(now);
  fail_qps_of_overrun_cqs();
}

void Device::kill_qp(wire::Qpn qpn) {
  ScheduledQp* qp = find_qp(qpn);
  if (qp == nullptr) throw abi::Refusal{ENOENT, fmt::format("{} has no QP {}", name_, qpn)};
  qp->kill();
  scheduler_.activate(*qp);
  fail_qps_of_overrun_cqs();
}

ScheduledQp* Device::find_qp(wire::Qpn qpn) const {
  const auto found = qps_.find(qpn);
  return found != qps_.end() ? found->second : nullptr;
}

// Numbers are reused as late as possible, since packets for a destroyed QP may still be on their way.
wire::Qpn Device::unused_qpn() {
  while (true) {
    const wire::Qpn qpn{next_qpn_++};
    if (next_qpn_ == abi::kQpNumberLimit) next_qpn_ = abi::kFirstQpNumber;
    if (!qps_.contains(qpn)) return qpn;
  }
}

// A program may destroy its QP as soon as its last message has arrived. Hardware has sent the ACK by
// then; without it the peer would run out of retries on a message that was delivered.
void Device::save_last_words(ScheduledQp& qp) {
  while (qp.owes_acknowledgement()) {
    std::array<std::byte, wire::kMaxFrameSize> storage{};
    MutableBytes frame{storage};
    transport::FrameBatch batch{{&frame, 1}};
    qp.transmit_acknowledgement(batch);
    last_words_.emplace_back(frame.begin(), frame.end());
  }
}

// Overruns are rare, so CQs keep no list of their QPs. Flushing one QP can overrun another CQ.
void Device::fail_qps_of_overrun_cqs() {
  while (overruns_handled_ != counters_[Counter::kCqOverruns]) {
    overruns_handled_ = counters_[Counter::kCqOverruns];
    for (const auto& [qpn, qp] : qps_) qp->check_queues();
  }
}

}  // namespace rocemu::device
