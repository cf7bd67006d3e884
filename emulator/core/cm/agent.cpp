#include "emulator/core/cm/agent.hpp"

#include <utility>

#include "emulator/core/cm/sidr.hpp"

namespace rocemu::cm {
namespace {

/// Bounds one turn when very many exchanges time out together. The rest follow in the next.
constexpr unsigned kMaxExpiriesPerTurn = 256;
/// qperf tells its peer a port before it listens, and perftest's client calls again before its server listens
/// again. On hardware the peer is seldom quick enough to notice. Here it can be, by taking the server's core.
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

void Abandon::operator()(Exchange* exchange) const {
  exchange->abandon();
  agent->forget_if_finished(*exchange);
}

Agent::Agent(const transport::LocalPort& port, std::uint64_t guid, transport::Counters& counters,
             std::function<std::uint32_t()> random)
    : station_{.port = port, .guid = guid, .counters = counters, .random = std::move(random)} {}

Lease Agent::call(const Call& call, Owner& owner) {
  const wire::CommId id = unused_id();
  const Exchange::Setup setup{
      .station = station_,
      .owner = owner,
      .id = id,
      .route = station_.port.route_to(call.path.vector, wire::kManagementQp, wire::kManagementQp),
      .transaction = static_cast<std::uint32_t>(id)};
  if (call.type == abi::QpType::kUd) return keep(std::make_unique<Sidr>(setup, call));
  return keep(std::make_unique<Connection>(setup, call));
}

Agent::Dropped Agent::receive(const wire::Packet& packet, Time now) {
  Arrival arrival{.way_back = station_.port.way_back(packet.route), .patient_until = now + kGraceForListener};
  if (const auto reason = reason_to_drop(packet, arrival.mad)) return drop(*reason);
  station_.counters.add(counter_for(arrival.mad, transport::Counter::kCmReceivedRequests));
  return dispatch(arrival);
}

void Agent::offer_early_requests() {
  for (const Arrival& arrival : std::exchange(early_, {})) dispatch(arrival);
}

Agent::Dropped Agent::dispatch(const Arrival& arrival) {
  Exchange* exchange = addressee_of(arrival);
  if (exchange == nullptr) return receive_from_stranger(arrival);
  const bool is_expected = exchange->receive(arrival.mad);
  forget_if_finished(*exchange);
  return is_expected ? std::nullopt : drop(transport::Counter::kDropCmUnexpected);
}

Exchange* Agent::addressee_of(const Arrival& arrival) const {
  const wire::IpAddress& peer = arrival.way_back.destination;
  if (arrival.mad.receiver() == wire::CommId::kNone)
    return station_.by_peer_id.find(peer, arrival.mad.sender());
  const auto found = exchanges_.find(arrival.mad.receiver());
  if (found == exchanges_.end()) return nullptr;
  Exchange& exchange = *found->second;
  return exchange.peer() == peer && exchange.may_be_from(arrival.mad.sender()) ? &exchange : nullptr;
}

// A peer that waits for an exchange which is long gone is answered, so that it need not run out of retries.
Agent::Dropped Agent::receive_from_stranger(const Arrival& arrival) {
  const wire::Mad& mad = arrival.mad;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&mad.message))
    return receive_request(arrival, *request);
  if (const auto* request = std::get_if<wire::SidrRequest>(&mad.message))
    return receive_request(arrival, *request);

  if (std::holds_alternative<wire::DisconnectRequest>(mad.message)) {
    answer(arrival, wire::DisconnectReply{.sender = mad.receiver(), .receiver = mad.sender()});
  } else if (std::holds_alternative<wire::ConnectReply>(mad.message)) {
    answer(arrival, wire::ConnectReject{.sender = mad.receiver(),
                                        .receiver = mad.sender(),
                                        .subject = wire::CmSubject::kReply,
                                        .reason = wire::RejectReason::kInvalidCommId});
  } else {
    return drop(transport::Counter::kDropCmUnexpected);
  }
  return std::nullopt;
}

Agent::Dropped Agent::receive_request(const Arrival& arrival, const wire::ConnectRequest& request) {
  std::optional<wire::RejectReason> reason = reason_to_reject(arrival, request);
  if (!reason) {
    const Acceptor::Verdict verdict = offer<Connection>(arrival, call_from(request, station_.port), request);
    if (verdict == Acceptor::Verdict::kBacklogFull) return drop(transport::Counter::kDropCmBacklogFull);
    if (verdict == Acceptor::Verdict::kNoSuchService) reason = wire::RejectReason::kNoSuchService;
    if (verdict == Acceptor::Verdict::kWrongTransport) reason = wire::RejectReason::kInvalidTransport;
  }
  if (reason) answer(arrival, wire::ConnectReject{.receiver = request.sender, .reason = *reason});
  return std::nullopt;
}

std::optional<wire::RejectReason> Agent::reason_to_reject(const Arrival& arrival,
                                                          const wire::ConnectRequest& request) const {
  const wire::Route& route = arrival.way_back;
  if (request.transport > wire::CmTransport::kUc) return wire::RejectReason::kInvalidTransport;
  // A path to anywhere else would let a stranger aim our QPs at a third party.
  if (request.path.local != route.destination || request.path.remote != route.source)
    return wire::RejectReason::kInvalidGid;
  const std::uint32_t mtu = wire::mtu_from_code(request.mtu_code);
  if (mtu == 0 || mtu > station_.port.mtu) return wire::RejectReason::kInvalidMtu;
  Connection* older = station_.by_peer_qp.find(route.destination, request.qpn);
  if (older == nullptr) return std::nullopt;
  older->give_up_as_stale();
  return wire::RejectReason::kStaleConnection;
}

Agent::Dropped Agent::receive_request(const Arrival& arrival, const wire::SidrRequest& request) {
  const wire::Route& route = arrival.way_back;
  const Call call{.service_id = request.service_id,
                  .type = abi::QpType::kUd,
                  .path = {.vector = {.destination = route.destination.gid,
                                      .source_index = station_.port.index_of(route.source),
                                      .hop_limit = route.hop_limit,
                                      .traffic_class = route.traffic_class,
                                      .port = station_.port.number},
                           .mtu = station_.port.mtu},
                  .parameters = with_private_data({}, request.private_data)};
  const Acceptor::Verdict verdict = offer<Sidr>(arrival, call, request);
  if (verdict == Acceptor::Verdict::kBacklogFull) return drop(transport::Counter::kDropCmBacklogFull);
  if (verdict != Acceptor::Verdict::kNoSuchService && verdict != Acceptor::Verdict::kWrongTransport)
    return std::nullopt;
  answer(arrival, wire::SidrReply{.receiver = request.sender,
                                  .status = wire::SidrStatus::kNoSuchService,
                                  .service_id = request.service_id});
  return std::nullopt;
}

// A full backlog is not answered. The caller repeats its request, and by then there may be room.
template <typename Kind, typename Request>
Acceptor::Verdict Agent::offer(const Arrival& arrival, const Call& call, const Request& request) {
  if (acceptor_ == nullptr) return Acceptor::Verdict::kNoSuchService;
  const Acceptor::Verdict verdict = acceptor_->admit(arrival.way_back.source, call, [&](Owner& owner) {
    const Exchange::Setup setup{.station = station_,
                                .owner = owner,
                                .id = unused_id(),
                                .route = arrival.way_back,
                                .transaction = arrival.mad.transaction};
    return keep(std::make_unique<Kind>(setup, request));
  });
  if (verdict != Acceptor::Verdict::kNotYet) return verdict;
  if (arrival.patient_until == kNever || early_.size() == kMaxEarlyRequests)
    return Acceptor::Verdict::kNoSuchService;
  early_.push_back(arrival);
  return verdict;
}

Agent::Dropped Agent::drop(transport::Counter reason) {
  station_.counters.add(reason);
  return reason;
}

void Agent::answer(const Arrival& arrival, const wire::CmMessage& message) {
  station_.outbox.post(arrival.way_back, {.transaction = arrival.mad.transaction, .message = message});
}

bool Agent::note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) {
  Connection* connection = station_.by_peer_qp.find(peer, peer_qpn);
  return connection != nullptr && connection->terms().qpn == qpn && connection->establish();
}

void Agent::transmit(transport::FrameBatch& batch, Time now) {
  station_.timers.start_all(now);
  station_.outbox.transmit(batch);
}

void Agent::expire(Time now) {
  while (!early_.empty() && early_.front().patient_until <= now) {
    Arrival arrival = early_.front();
    early_.pop_front();
    arrival.patient_until = kNever;
    dispatch(arrival);
  }
  for (unsigned count = 0; count < kMaxExpiriesPerTurn; ++count) {
    const std::optional<wire::CommId> id = station_.timers.take_expired(now);
    if (!id) return;
    Exchange& exchange = *exchanges_.at(*id);
    exchange.expire();
    forget_if_finished(exchange);
  }
}

// Random, so that a daemon which has restarted does not look like a duplicate of its former self.
wire::CommId Agent::unused_id() {
  wire::CommId id{};
  while (id == wire::CommId::kNone || exchanges_.contains(id)) id = wire::CommId{station_.random()};
  return id;
}

Lease Agent::keep(std::unique_ptr<Exchange> exchange) {
  const wire::CommId id = exchange->id();
  return Lease{exchanges_.emplace(id, std::move(exchange)).first->second.get(), Abandon{this}};
}

void Agent::forget_if_finished(const Exchange& exchange) {
  if (exchange.is_finished()) exchanges_.erase(exchange.id());
}

}  // namespace rocemu::cm
