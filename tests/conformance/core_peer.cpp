#include "tests/conformance/core_peer.hpp"

namespace rocemu::test {
namespace {

using namespace conformance;

/// Receives are told from sends by this bit of their tags, since a failed CQE has no opcode.
constexpr std::uint32_t kReceiveTag = 1U << 31U;
constexpr std::uint16_t kListeningPort = 7174;

Range in_buffer(PeerRange range) { return {CorePeer::kBuffer.address + range.offset, range.length}; }

std::optional<ScriptPacket> packet_in(Bytes frame) {
  wire::Packet parsed;
  if (parse(frame, parsed)) return std::nullopt;
  ScriptPacket packet;
  static_cast<wire::TransportHeaders&>(packet) = parsed.headers;
  packet.payload.assign(parsed.payload.begin(), parsed.payload.end());
  packet.traffic_class = parsed.route.traffic_class;
  packet.change = parsed.has_good_icrc() ? FrameChange::kNone : FrameChange::kBadIcrc;
  return packet;
}

bool is_connected_request(const ScriptPacket& packet) {
  return !packet.bth.opcode.is_response() && packet.bth.opcode.service() <= wire::Service::kUc;
}

}  // namespace

wire::Psn CorePeer::expected_psn() const {
  return wire::Psn{core_->host.context.serve(abi::QueryQp{core_->qp.handle}).receive_psn};
}

bool CorePeer::is_duplicate(const ScriptPacket& request) const {
  return is_connected_request(request) && request.bth.psn.is_behind(expected_psn());
}

bool CorePeer::is_ahead(const ScriptPacket& request) const {
  return is_connected_request(request) && !is_duplicate(request) && request.bth.psn != expected_psn();
}

void CorePeer::emit(const ScriptPacket& packet) {
  wire::Route back = route();
  std::swap(back.source, back.destination);
  std::swap(back.source_mac, back.destination_mac);
  outbox_.push_back({now_ + quirk_.delay, packet.frame(back)});
}

void CorePeer::emit_ack(wire::Psn psn, wire::Syndrome syndrome) {
  ScriptPacket packet{{wire::Service::kRc, wire::Operation::kAcknowledge}, core_->tester_qpn, psn};
  packet.aeth.syndrome = syndrome;
  emit(packet);
}

PeerRegion CorePeer::reset() {
  core_.reset();
  core_ = std::make_unique<Core>();
  core_->host.expire(now_);
  outbox_.clear();
  count = 0;
  return {kBuffer.address, kBuffer.length, core_->key};
}

PeerQp CorePeer::create_qp(const PeerQpSettings& asked, PeerQp proposal) {
  PeerQpSettings settings = asked;
  PeerQp plan = proposal;
  if (quirk_.setup) quirk_.setup(settings, plan);
  core_->qp = core_->host.create_qp(settings.type, core_->cq, 32);
  core_->tester_qpn = plan.tester_qpn;
  core_->host.bring_up(core_->qp, {.state = settings.state,
                                   .access = settings.access.value_or(kRemoteAccess),
                                   .qkey = kPeerQkey,
                                   .path = Host::path_to(1, is_ipv6_),
                                   .path_mtu = plan.mtu,
                                   .remote_qpn = raw(plan.tester_qpn),
                                   .receive_psn = plan.receive_psn.raw(),
                                   .send_psn = plan.send_psn.raw(),
                                   .timeout = settings.timeout,
                                   .retry_count = settings.retry_count,
                                   .rnr_retry = settings.rnr_retry,
                                   .min_rnr_timer = settings.min_rnr_timer,
                                   .initiator_depth = plan.reads,
                                   .responder_resources = plan.reads});
  proposal.qpn = core_->qp.qpn;
  return proposal;
}

void CorePeer::store(std::uint32_t offset, Bytes bytes) {
  copy_bytes(bytes, memory({kBuffer.address + offset, bytes.size()}));
}

Payload CorePeer::load(PeerRange range) {
  const Bytes bytes = memory(in_buffer(range));
  return {bytes.begin(), bytes.end()};
}

std::uint32_t CorePeer::register_mr(PeerRange range, AccessFlags access, bool is_in_other_pd) {
  Host& owner = core_->host;
  const abi::Handle usual = owner.pd;
  if (is_in_other_pd) owner.pd = owner.context.serve(abi::AllocPd{}).handle;
  const abi::RegisterMr::Reply mr =
      owner.register_mr(in_buffer(range), access | AccessFlags{abi::Access::kLocalWrite});
  owner.pd = usual;
  core_->regions[mr.key] = mr.handle;
  return mr.key;
}

std::uint32_t CorePeer::bind_mw(PeerRange range) {
  const std::uint32_t key =
      core_->host.context.serve(abi::AllocMw{core_->host.pd, abi::MwType::kTwo}).key ^ 1U;
  abi::SendWqeHeader request{
      .opcode = abi::SendOpcode::kBind, .rkey = key, .remote_address = in_buffer(range).address};
  request.binding = {.length = range.length, .mr_key = core_->key, .access = kRemoteAccess.bits()};
  core_->host.post_send(core_->qp, request, {});
  collect();
  return key;
}

void CorePeer::deregister_mr(std::uint32_t rkey) {
  core_->host.context.serve(abi::Destroy{abi::ObjectKind::kMr, core_->regions.at(rkey)});
}

void CorePeer::post_receive(std::uint32_t id, PeerRange range) {
  const abi::Sge sge{in_buffer(range).address, range.length, core_->key};
  core_->qp.receives.post(id | kReceiveTag, {&sge, 1});
}

void CorePeer::post_send(const PeerWork& asked) {
  PeerWork work = asked;
  if (quirk_.work) quirk_.work(work);
  const abi::Sge sge{in_buffer(work.range).address, work.range.length, core_->key};
  const std::uint32_t index = core_->host.post_send(core_->qp,
                                                    {.opcode = work.opcode,
                                                     .flags = work.flags,
                                                     .immediate = work.immediate,
                                                     .rkey = work.rkey,
                                                     .remote_address = work.remote_address,
                                                     .compare_or_add = work.compare_or_add,
                                                     .swap = work.swap,
                                                     .remote_qpn = raw(core_->tester_qpn),
                                                     .remote_qkey = work.qkey,
                                                     .destination = Host::path_to(1, is_ipv6_)},
                                                    std::as_bytes(std::span{&sge, 1}));
  core_->send_ids[index] = work.id;
  collect();
}

std::optional<PeerCompletion> CorePeer::poll() {
  const std::optional<abi::Cqe> cqe = core_->cq.poll();
  if (!cqe) return std::nullopt;
  PeerCompletion completion{
      .id = (cqe->tag & kReceiveTag) != 0 ? cqe->tag ^ kReceiveTag : core_->send_ids[cqe->tag],
      .status = cqe->status,
      .opcode = cqe->opcode,
      .length = cqe->byte_length,
      .flags = cqe->flags,
      .immediate = cqe->immediate,
      .source_qpn = wire::Qpn{cqe->source_qpn}};
  if (quirk_.completion) quirk_.completion(completion);
  return completion;
}

std::uint16_t CorePeer::listen(abi::PortSpace port_space) {
  core_->cm.listen(port_space, kListeningPort);
  core_->is_datagram_service = port_space == abi::PortSpace::kUdp;
  return kListeningPort;
}

abi::CmParameters CorePeer::parameters_with(Bytes private_data) const {
  abi::CmParameters parameters{.qpn = raw(core_->qp.qpn),
                               .responder_resources = 1,
                               .initiator_depth = 1,
                               .retry_count = 7,
                               .rnr_retry = 7,
                               .private_size = static_cast<std::uint8_t>(private_data.size())};
  copy_bytes(private_data, parameters.private_data);
  return parameters;
}

wire::Qpn CorePeer::connect(std::uint16_t port, Bytes private_data) {
  core_->id = &core_->cm.resolve(abi::PortSpace::kTcp, route().source, port);
  while (core_->cm.channel.take_event()) {
  }
  core_->qp = core_->host.create_qp(abi::QpType::kRc, core_->cq, 32);
  core_->id->serve(abi::Connect{.parameters = parameters_with(private_data)});
  return core_->qp.qpn;
}

wire::Qpn CorePeer::accept(Bytes private_data) {
  core_->qp =
      core_->host.create_qp(core_->is_datagram_service ? abi::QpType::kUd : abi::QpType::kRc, core_->cq, 32);
  if (!core_->is_datagram_service) core_->cm.bring_up(*core_->id, core_->qp);
  core_->id->serve(abi::Accept{.parameters = parameters_with(private_data)});
  return core_->qp.qpn;
}

void CorePeer::reject(Bytes private_data) {
  core_->id->serve(abi::Reject{.parameters = parameters_with(private_data)});
}

void CorePeer::disconnect() { core_->id->serve(abi::Disconnect{}); }

// This takes the steps that librdmacm takes before it shows an event.
std::optional<PeerCmEvent> CorePeer::next_event() {
  std::optional<abi::CmEvent> event = core_->cm.channel.take_event();
  if (!event || event->type == abi::CmEventType::kTimeWaitExit) return std::nullopt;
  if (event->type == abi::CmEventType::kConnectRequest && core_->id == nullptr)
    core_->id = core_->cm.service.find(event->new_id);
  if (event->type == abi::CmEventType::kConnectResponse) {
    core_->cm.bring_up(*core_->id, core_->qp);
    core_->id->serve(abi::Accept{});
    event->type = abi::CmEventType::kEstablished;
  }
  const Bytes data = Bytes{event->parameters.private_data}.first(event->parameters.private_size);
  return PeerCmEvent{event->type, event->status, {data.begin(), data.end()}};
}

wire::Route CorePeer::route() const {
  const auto& ports = Host::network().ports();
  return {.source_mac = ports[1].mac,
          .destination_mac = ports[0].mac,
          .source = is_ipv6_ ? ports[1].ips.back() : ports[1].ips.front(),
          .destination = is_ipv6_ ? ports[0].ips.back() : ports[0].ips.front()};
}

void CorePeer::send(Bytes frame) {
  std::vector<std::byte> bytes{frame.begin(), frame.end()};
  if (std::optional<ScriptPacket> packet = packet_in(frame)) {
    if (is_connected_request(*packet)) last_in = *packet;
    if (quirk_.arriving && !quirk_.arriving(*this, *packet)) return;
    if (quirk_.arriving) bytes = packet->frame(route());
  }
  core_->host.receive(std::array{Bytes{bytes}}, now_);
  collect();
}

void CorePeer::collect() {
  while (core_->host.wants_to_transmit()) {
    for (std::vector<std::byte>& frame : core_->host.transmit(now_)) {
      ScriptPacket packet = packet_in(frame).value();
      if (is_connected_request(packet)) last_out = packet;
      if (quirk_.frame) quirk_.frame(frame);
      if (!quirk_.leaving)
        outbox_.push_back({now_ + quirk_.delay, std::move(frame)});
      else if (quirk_.leaving(*this, packet))
        emit(packet);
    }
  }
}

std::optional<TimedFrame> CorePeer::receive(Time deadline) {
  for (collect(); outbox_.empty() || outbox_.front().time > now_; collect()) {
    if (now_ >= deadline) return std::nullopt;
    now_ = std::max(now_, std::min({deadline, core_->host.next_deadline(),
                                    outbox_.empty() ? kNever : outbox_.front().time}));
    core_->host.expire(now_);
  }
  TimedFrame frame = std::move(outbox_.front());
  outbox_.pop_front();
  return frame;
}

}  // namespace rocemu::test
