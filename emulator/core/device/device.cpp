#include "emulator/core/device/device.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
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
      guid_{config.port.mac.eui64()},
      limits_{config.limits},
      random_{config.random},
      keys_{config.random},
      groups_{limits_},
      next_qpn_{config.first_qpn} {
  add_port(std::move(config.port));
}

Port& Device::add_port(PortConfig config) {
  if (config.on_membership) groups_.add_listener(std::move(config.on_membership));
  config.number = static_cast<std::uint8_t>(abi::kFirstPort + ports_.size());
  config.device_name = name_;
  Port& port = ports_.emplace_back(std::move(config), guid_, random_);
  scheduler_.limit_port(port.number, port.tuning.port_window);
  local_ports_.push_back(&port);
  return port;
}

transport::Counters Device::counters() const {
  transport::Counters sum;
  for (const Port& port : ports_) sum += port.counters;
  return sum;
}

void Device::raise(const Port& port, abi::EventType type) {
  port.tracer.trace(abi::TraceKind::kEvent, {},
                    [&] { return transport::TraceText{std::string{describe(type)}}; });
  for (transport::EventSink* client : clients_)
    client->deliver(abi::Handle::kNone, {.type = type, .port = port.number});
}

bool Device::update_state(Port& port) {
  const bool is_up = port.has_link_ && !port.is_cut_;
  if (std::exchange(port.is_up, is_up) == is_up) return false;
  raise(port, is_up ? abi::EventType::kPortActive : abi::EventType::kPortError);
  if (!is_up) port.counters.add(Counter::kLinkDowned);
  return true;
}

bool Device::update_port(Port& port, const PortStatus& status) {
  const bool has_new_gids = std::exchange(port.gids, status.gids) != status.gids;
  const bool has_new_mtu = std::exchange(port.mtu, status.mtu) != status.mtu;
  port.mac = status.mac;
  port.interface = status.interface;
  port.has_link_ = status.is_up;
  const bool has_new_state = update_state(port);
  if (has_new_gids) raise(port, abi::EventType::kGidChange);
  return has_new_state || has_new_gids || has_new_mtu;
}

void Device::set_cut(Port& port, bool is_cut) {
  port.is_cut_ = is_cut;
  update_state(port);
}

void Device::remove() {
  for (Port& port : ports_) port.is_removed_ = true;
}

ScheduledQp& Device::qp_to_fault(wire::Qpn qpn) const {
  ScheduledQp* qp = find_qp(qpn);
  if (qp == nullptr) throw abi::ErrnoError{ENOENT, fmt::format("{} has no QP {}", name_, qpn)};
  return *qp;
}

void Device::kill_qp(wire::Qpn qpn) {
  ScheduledQp& qp = qp_to_fault(qpn);
  qp.kill();
  scheduler_.activate(qp);
  fail_qps_of_overrun_cqs();
}

void Device::break_cq(wire::Qpn qpn) {
  transport::CompletionQueue* cq = qp_to_fault(qpn).context().sq.cq();
  if (cq == nullptr)
    throw abi::ErrnoError{
        EINVAL, fmt::format("QP {} is an {} QP, which has no CQ", qpn, qp_to_fault(qpn).context().type)};
  cq->break_on_purpose();
  fail_qps_of_overrun_cqs();
}

bool Device::note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) {
  const auto guard = lock_cm_state();
  return std::ranges::any_of(ports_,
                             [&](Port& port) { return port.cm_.note_first_request(qpn, peer, peer_qpn); });
}

void Device::receive(Port& port, std::span<const Bytes> frames, Time now) {
  moderation_timers_.now = now;
  while (!frames.empty()) {
    const std::span<const Bytes> burst = frames.first(std::min(frames.size(), transport::kBurstSize));
    port.counters.add(Counter::kReceivedPackets, burst.size());
    port.counters.add(Counter::kReceivedBytes, memory::total_size(burst));
    const bool steers = port.flow_steering_.has_rules() && !port.is_removed_ && !port.is_cut_;
    receive_burst(port, steers ? port.flow_steering_.steer(burst) : burst, now);
    frames = frames.subspan(burst.size());
  }
  fail_qps_of_overrun_cqs();
}

// Consecutive packets for one QP are a run, whose payload is placed with one memory access.
void Device::receive_burst(Port& port, std::span<const Bytes> frames, Time now) {
  ScheduledQp* current = nullptr;
  const auto end_run = [&] {
    if (current == nullptr) return;
    current->receive(run_.take(), port, now);
    current->end_burst();
    scheduler_.activate(*current);
  };

  // A trace shows each packet before its effects, and a forced NAK depends on those of the packet before.
  const bool forces_naks = port.network_->forces_naks();
  const bool is_one_by_one = forces_naks || port.tracer.is_on();
  run_.clear();
  for (const Bytes frame : frames) {
    if (!needs_routing(port, frame, now)) continue;
    const wire::Packet& packet = run_.parsed();
    const wire::Qpn qpn = packet.headers.bth.dest_qp;
    ScheduledQp* qp = current != nullptr && current->context().qpn == qpn ? current : find_qp(qpn);
    if (packet.route.destination_mac != port.mac) qp = nullptr;
    if (qp != current) end_run();
    current = qp;
    if (qp == nullptr) {
      receive_otherwise(port, packet, now);
    } else if (is_one_by_one) {
      qp->receive(packet, port, now,
                  forces_naks && qp->expects(packet) ? port.network_->forced_nak(packet) : std::nullopt);
    } else {
      run_.keep();
    }
  }
  end_run();
}

[[gnu::always_inline]] inline bool Device::needs_routing(Port& port, Bytes frame, Time now) {
  if (const auto error = run_.parse(frame)) {
    port.drop_unread(counter_for(*error), 1, now);
    return false;
  }
  const wire::Packet& packet = run_.parsed();
  if (!packet.is_like_previous || !port.tuning.predicts) return admit(port, packet, now);
  if (passes_icrc_check(port, packet))
    run_.keep();
  else
    port.drop(Counter::kDropBadIcrc, packet, now);
  return false;
}

bool Device::passes_icrc_check(Port& port, const wire::Packet& packet) {
  if (port.tuning.icrc == transport::IcrcMode::kIgnore || packet.has_good_icrc()) return true;
  if (port.tuning.icrc == transport::IcrcMode::kEnforce) return false;
  port.counters.add(Counter::kAcceptedBadIcrc);
  return true;
}

bool Device::admit(Port& port, const wire::Packet& packet, Time now) const {
  if (port.tracer.wants(abi::TraceKind::kPacket))
    port.tracer.trace_packet("rx", packet.headers.bth.dest_qp, packet);
  const std::optional<Counter> reason = reason_to_drop(port, packet);
  if (reason) port.drop(*reason, packet, now);
  return !reason;
}

std::optional<Counter> Device::reason_to_drop(Port& port, const wire::Packet& packet) const {
  if (port.is_removed_) return Counter::kDropDeviceRemoved;
  if (port.is_cut_) return Counter::kDropLinkDown;
  const wire::IpAddress& destination = packet.route.destination;
  const bool is_multicast = packet.route.destination_mac != port.mac;
  if (is_multicast &&
      !(destination.is_multicast() && packet.route.destination_mac == destination.group_mac()))
    return Counter::kDropWrongMac;
  if (vlan_id(packet.route.vlan) != vlan_id(port.vlan)) return Counter::kDropWrongVlan;
  const auto is_on_port = [&](wire::Qpn member) { return &qps_.at(member)->context().path.port() == &port; };
  if (is_multicast && std::ranges::none_of(groups_.members_of(destination), is_on_port))
    return Counter::kDropNotJoined;
  if (!passes_icrc_check(port, packet)) return Counter::kDropBadIcrc;
  if (!is_multicast && !port.has_address(destination)) return Counter::kDropWrongIp;
  return std::nullopt;
}

void Device::receive_otherwise(Port& port, const wire::Packet& packet, Time now) {
  const bool is_multicast = packet.route.destination.is_multicast();
  if (std::ranges::any_of(port.taps_, [&](Tap* tap) { return tap->take(packet); })) return;
  if (packet.headers.bth.dest_qp != (is_multicast ? wire::kMulticastQp : wire::kManagementQp)) {
    port.drop(Counter::kDropUnknownQp, packet, now);
    return;
  }
  if (!is_multicast) {
    const auto guard = lock_cm_state();
    if (const std::optional<Counter> reason = port.cm_.receive(packet, now))
      port.note_drop(*reason, packet, now);
    return;
  }

  port.counters.add(Counter::kMulticastPackets);
  for (const wire::Qpn member : groups_.members_of(packet.route.destination)) {
    ScheduledQp& qp = *qps_.at(member);
    if (&qp.context().path.port() != &port) continue;
    qp.receive(packet, port, now);
    qp.end_burst();
  }
}

std::size_t Device::transmit(Port& port, transport::FrameBatch& batch, Time now) {
  moderation_timers_.now = now;
  fill(port, batch, now);
  if (port.is_cut_ || port.tracer.wants(abi::TraceKind::kPacket)) note_departures(port, batch, now);
  if (port.is_cut_) {
    port.counters.add(Counter::kDropLinkDown, batch.size());
    return 0;
  }
  port.counters.add(Counter::kSentPackets, batch.size());
  port.counters.add(Counter::kSentBytes, batch.bytes());
  if (port.flow_steering_.has_sniffers()) {
    port.flow_steering_.sniff_departures(batch.frames());
    fail_qps_of_overrun_cqs();
  }
  return batch.size();
}

// Traces each frame, and logs it as dropped if the port is cut off. Only these two need it parsed again.
void Device::note_departures(Port& port, transport::FrameBatch& batch, Time now) {
  for (std::size_t index = 0; index < batch.size(); ++index) {
    if (const transport::FrameBatch::Summary& frame = batch.summaries()[index]; frame.is_raw) {
      port.tracer.trace_frame("tx", frame.sender, batch.frame(index));
      continue;
    }
    wire::Packet packet;
    if (parse(batch.frame(index), packet)) continue;
    const bool is_datagram = packet.opcode().has(wire::Extension::kDeth);
    port.tracer.trace_packet(
        "tx", is_datagram ? packet.headers.deth.source_qp : batch.summaries()[index].sender, packet);
    if (port.is_cut_) port.note_drop(Counter::kDropLinkDown, packet, now);
  }
}

void Device::fill(Port& port, transport::FrameBatch& batch, Time now) {
  port.is_transmitting_ = true;
  for (; !port.pending_acks_.empty() && batch.room() > 0; port.pending_acks_.pop_front())
    batch.add_copy(port.pending_acks_.front());
  // The CM goes before the QPs, so that data does not overtake the RTU of its connection.
  port.cm_.transmit(batch, now);
  scheduler_.transmit(port.number, batch, now);
  for (Tap* tap : port.taps_) tap->transmit(batch);
  fail_qps_of_overrun_cqs();
  port.is_transmitting_ = false;
}

Time Device::next_deadline() const {
  if (is_removed()) return kNever;
  Time deadline = std::min(scheduler_.next_deadline(), moderation_timers_.next_deadline());
  for (const Port& port : ports_) deadline = std::min(deadline, port.cm_.next_deadline());
  return deadline;
}

bool Device::resume(Time now) {
  moderation_timers_.now = std::max(moderation_timers_.now, now);
  const bool has_resumed = scheduler_.resume(now);
  return settle_overdue() || has_resumed;
}

bool Device::settle_overdue() {
  if (is_removed() || !overdue_.advance(now())) return false;
  fail_qps_of_overrun_cqs();
  return true;
}

void Device::expire(Time now) {
  if (is_removed()) return;
  resume(now);
  moderation_timers_.release_due();
  for (Port& port : ports_) {
    if (port.cm_.next_deadline() > now) continue;
    const auto guard = lock_cm_state();
    port.cm_.expire(now);
  }
  scheduler_.reopen_windows(now);
  for (unsigned count = 0; count < kMaxVisitsPerTurn; ++count) {
    ScheduledQp* qp = scheduler_.take_expired(now);
    if (qp == nullptr) break;
    overdue_.add(*qp);
  }
  settle_overdue();
  fail_qps_of_overrun_cqs();
}

ScheduledQp* Device::find_qp(wire::Qpn qpn) const {
  const auto found = qps_.find(qpn);
  return found != qps_.end() ? found->second : nullptr;
}

// Numbers are reused as late as possible, since packets for a destroyed QP may still be on their way.
wire::Qpn Device::unused_qpn() {
  // Rehashing a large table would stall the engine, so the table gets its final size while it is still small.
  constexpr std::size_t kSmallTable = 4096;
  if (qps_.size() == kSmallTable && qps_.bucket_count() < limits_.max_qp) qps_.reserve(limits_.max_qp);
  while (true) {
    const wire::Qpn qpn{next_qpn_++};
    if (next_qpn_ == abi::kQpNumberLimit) next_qpn_ = abi::kFirstQpNumber;
    if (qps_.contains(qpn)) continue;
    ports_.front().network_->note_new_qp(qpn);
    return qpn;
  }
}

// A program may destroy its QP as soon as its last message has arrived. Hardware has sent the ACK by
// then; without it the peer would run out of retries on a message that was delivered.
void Device::save_pending_acks(ScheduledQp& qp) {
  while (qp.owes_acknowledgement()) {
    std::array<std::byte, wire::kMaxFrameSize> storage{};
    MutableBytes frame{storage};
    transport::FrameBatch batch{{&frame, 1}};
    qp.transmit_acknowledgement(batch, now());
    port(qp.context().path.port().number).pending_acks_.emplace_back(frame.begin(), frame.end());
  }
}

// Flushing one QP can overrun another CQ, which then joins the list.
void Device::fail_qps_of_overrun_cqs() {
  while (!overrun_cqs_.empty()) {
    const transport::CompletionQueue& cq = *overrun_cqs_.back();
    overrun_cqs_.pop_back();
    for (const transport::CqUser& user : cq.users()) user.qp->check_queues();
  }
}

}  // namespace rocemu::device
