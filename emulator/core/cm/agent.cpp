#include "emulator/core/cm/agent.hpp"

#include <utility>

#include "emulator/core/cm/private_data.hpp"
#include "emulator/core/cm/sidr.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::cm {
namespace {

/// Bounds one turn when very many cm_ids time out together. The rest follow in the next turn.
constexpr unsigned kMaxExpiriesPerTurn = 256;
/// How long a REQ waits for a listener. qperf tells its peer a port before it listens, and perftest's client
/// reconnects before its server listens again. On hardware the client is seldom quick enough to notice. Here
/// it can be, by taking the server's core.
constexpr Time kGraceForListener = std::chrono::milliseconds{250};
constexpr std::size_t kMaxEarlyRequests = 64;

std::optional<transport::Counter> reason_to_drop(const wire::Packet& packet, wire::Mad& mad) {
  using enum transport::Counter;
  if (packet.opcode().service() != wire::Service::kUd) return kDropWrongTransport;
  if (!wire::is_default_partition(packet.headers.bth.pkey)) return kDropBadPkey;
  if (packet.opcode().family() != wire::Family::kSend) return kDropBadMad;
  if (packet.headers.deth.qkey != wire::kManagementQkey) return kDropBadQkey;
  // An answer to a group address would reach all its members.
  if (packet.route.source.is_multicast() || parse_mad(packet.payload, mad)) return kDropBadMad;
  return std::nullopt;
}

}  // namespace

void ReleaseCmId::operator()(IbCmId* cm_id) const {
  cm_id->release();
  agent->erase_if_finished(*cm_id);
}

Agent::Agent(const transport::PortSettings& port, std::uint64_t guid, transport::Counters& counters,
             std::function<std::uint32_t()> random)
    : cm_port_{.port = port, .guid = guid, .counters = counters, .random = std::move(random)} {}

IbCmIdPtr Agent::connect(const ConnectParams& params, EventHandler& handler) {
  const wire::CommId id = unused_id();
  const IbCmId::Setup setup{.cm_port = cm_port_,
                            .handler = handler,
                            .id = id,
                            .route = transport::route_to(cm_port_.port, params.path.vector,
                                                         wire::kManagementQp, wire::kManagementQp),
                            .transaction = static_cast<std::uint32_t>(id)};
  if (params.type == abi::QpType::kUd) return add(std::make_unique<Sidr>(setup, params));
  return add(std::make_unique<Connection>(setup, params));
}

Agent::Dropped Agent::receive(const wire::Packet& packet, Time now) {
  ReceivedMad received{.reply_route = transport::reply_route(cm_port_.port, packet.route),
                       .listener_deadline = now + kGraceForListener};
  if (const auto reason = reason_to_drop(packet, received.mad)) return drop(*reason);
  cm_port_.counters.add(counter_for(received.mad, transport::Counter::kCmReceivedRequests));
  return dispatch(received);
}

void Agent::retry_early_requests() {
  for (const ReceivedMad& received : std::exchange(early_, {})) dispatch(received);
}

Agent::Dropped Agent::dispatch(const ReceivedMad& received) {
  IbCmId* cm_id = find_recipient(received);
  if (cm_id == nullptr) return receive_unmatched(received);
  const bool is_expected = cm_id->receive(received.mad);
  erase_if_finished(*cm_id);
  return is_expected ? std::nullopt : drop(transport::Counter::kDropCmUnexpected);
}

IbCmId* Agent::find_recipient(const ReceivedMad& received) const {
  const wire::IpAddress& peer = received.reply_route.destination;
  if (received.mad.receiver() == wire::CommId::kNone)
    return cm_port_.by_remote_id.find(peer, received.mad.sender());
  const auto found = cm_ids_.find(received.mad.receiver());
  if (found == cm_ids_.end()) return nullptr;
  IbCmId& cm_id = *found->second;
  return cm_id.peer() == peer && cm_id.may_be_from(received.mad.sender()) ? &cm_id : nullptr;
}

// A DREQ or REP for a cm_id that is long gone is still answered, so that the peer need not run out of
// retries.
Agent::Dropped Agent::receive_unmatched(const ReceivedMad& received) {
  const wire::Mad& mad = received.mad;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&mad.message))
    return receive_request(received, *request);
  if (const auto* request = std::get_if<wire::SidrRequest>(&mad.message))
    return receive_request(received, *request);

  if (std::holds_alternative<wire::DisconnectRequest>(mad.message)) {
    answer(received, wire::DisconnectReply{.sender = mad.receiver(), .receiver = mad.sender()});
  } else if (std::holds_alternative<wire::ConnectReply>(mad.message)) {
    answer(received, wire::ConnectReject{.sender = mad.receiver(),
                                         .receiver = mad.sender(),
                                         .subject = wire::CmSubject::kReply,
                                         .reason = wire::RejectReason::kInvalidCommId});
  } else {
    return drop(transport::Counter::kDropCmUnexpected);
  }
  return std::nullopt;
}

Agent::Dropped Agent::receive_request(const ReceivedMad& received, const wire::ConnectRequest& request) {
  std::optional<wire::RejectReason> reason = reason_to_reject(received, request);
  if (!reason) {
    const Acceptor::Admission admission =
        offer<Connection>(received, params_from(request, cm_port_.port), request);
    if (admission == Acceptor::Admission::kBacklogFull) return drop(transport::Counter::kDropCmBacklogFull);
    if (admission == Acceptor::Admission::kNoSuchService) reason = wire::RejectReason::kNoSuchService;
    if (admission == Acceptor::Admission::kWrongTransport) reason = wire::RejectReason::kInvalidTransport;
  }
  if (reason) answer(received, wire::ConnectReject{.receiver = request.sender, .reason = *reason});
  return std::nullopt;
}

std::optional<wire::RejectReason> Agent::reason_to_reject(const ReceivedMad& received,
                                                          const wire::ConnectRequest& request) const {
  const wire::Route& route = received.reply_route;
  if (request.transport > wire::CmTransport::kUc) return wire::RejectReason::kInvalidTransport;
  // A path to anywhere else would let any sender aim our QPs at a third party.
  if (request.path.local != route.destination || request.path.remote != route.source)
    return wire::RejectReason::kInvalidGid;
  const std::uint32_t mtu = wire::mtu_from_code(request.mtu_code);
  if (mtu == 0 || mtu > cm_port_.port.mtu) return wire::RejectReason::kInvalidMtu;
  Connection* older = cm_port_.by_remote_qp.find(route.destination, request.qpn);
  if (older == nullptr) return std::nullopt;
  older->disconnect_as_stale();
  return wire::RejectReason::kStaleConnection;
}

Agent::Dropped Agent::receive_request(const ReceivedMad& received, const wire::SidrRequest& request) {
  const wire::Route& route = received.reply_route;
  const ConnectParams params{.service_id = request.service_id,
                             .type = abi::QpType::kUd,
                             .path = {.vector = {.destination = route.destination.gid,
                                                 .source_index = cm_port_.port.index_of(route.source),
                                                 .hop_limit = route.hop_limit,
                                                 .traffic_class = route.traffic_class,
                                                 .port = cm_port_.port.number},
                                      .mtu = cm_port_.port.mtu},
                             .parameters = with_private_data({}, request.private_data)};
  const Acceptor::Admission admission = offer<Sidr>(received, params, request);
  if (admission == Acceptor::Admission::kBacklogFull) return drop(transport::Counter::kDropCmBacklogFull);
  if (admission != Acceptor::Admission::kNoSuchService && admission != Acceptor::Admission::kWrongTransport)
    return std::nullopt;
  answer(received, wire::SidrReply{.receiver = request.sender,
                                   .status = wire::SidrStatus::kNoSuchService,
                                   .service_id = request.service_id});
  return std::nullopt;
}

// A request that meets a full backlog is not answered. The peer repeats it, and by then there may be room.
template <typename Kind, typename Request>
Acceptor::Admission Agent::offer(const ReceivedMad& received, const ConnectParams& params,
                                 const Request& request) {
  if (acceptor_ == nullptr) return Acceptor::Admission::kNoSuchService;
  const Acceptor::Admission admission =
      acceptor_->admit(received.reply_route.source, params, [&](EventHandler& handler) {
        const IbCmId::Setup setup{.cm_port = cm_port_,
                                  .handler = handler,
                                  .id = unused_id(),
                                  .route = received.reply_route,
                                  .transaction = received.mad.transaction};
        return add(std::make_unique<Kind>(setup, request));
      });
  if (admission != Acceptor::Admission::kNotYet) return admission;
  if (received.listener_deadline == kNever || early_.size() == kMaxEarlyRequests)
    return Acceptor::Admission::kNoSuchService;
  early_.push_back(received);
  return admission;
}

Agent::Dropped Agent::drop(transport::Counter reason) {
  cm_port_.counters.add(reason);
  return reason;
}

void Agent::answer(const ReceivedMad& received, const wire::CmMessage& message) {
  cm_port_.send_queue.post(received.reply_route,
                           {.transaction = received.mad.transaction, .message = message});
}

bool Agent::note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) {
  Connection* connection = cm_port_.by_remote_qp.find(peer, peer_qpn);
  return connection != nullptr && connection->qp_parameters().qpn == qpn && connection->establish();
}

void Agent::transmit(transport::FrameBatch& batch, Time now) {
  cm_port_.timers.start_all(now);
  cm_port_.send_queue.transmit(batch);
}

void Agent::expire(Time now) {
  while (!early_.empty() && early_.front().listener_deadline <= now) {
    ReceivedMad received = early_.front();
    early_.pop_front();
    received.listener_deadline = kNever;
    dispatch(received);
  }
  for (unsigned count = 0; count < kMaxExpiriesPerTurn; ++count) {
    const std::optional<wire::CommId> id = cm_port_.timers.take_expired(now);
    if (!id) return;
    IbCmId& cm_id = *cm_ids_.at(*id);
    cm_id.expire();
    erase_if_finished(cm_id);
  }
}

// IDs are random, so that the REQs of a restarted daemon are not taken for duplicates of its earlier ones.
wire::CommId Agent::unused_id() {
  wire::CommId id{};
  while (id == wire::CommId::kNone || cm_ids_.contains(id)) id = wire::CommId{cm_port_.random()};
  return id;
}

IbCmIdPtr Agent::add(std::unique_ptr<IbCmId> cm_id) {
  const wire::CommId id = cm_id->local_id();
  return IbCmIdPtr{cm_ids_.emplace(id, std::move(cm_id)).first->second.get(), ReleaseCmId{this}};
}

void Agent::erase_if_finished(const IbCmId& cm_id) {
  if (cm_id.is_finished()) cm_ids_.erase(cm_id.local_id());
}

}  // namespace rocemu::cm
