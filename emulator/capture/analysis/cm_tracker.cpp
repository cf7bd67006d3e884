#include "emulator/capture/analysis/cm_tracker.hpp"

#include "wire/ip_service.hpp"

namespace rocemu::analysis {
namespace {

/// Through the MTU of a REQ, which is the last field that the analysis needs.
constexpr std::size_t kShortestUsefulMad = 76;
/// No CM timer is shorter, so a quicker repetition is a double.
constexpr Time kShortestCmRetry = std::chrono::milliseconds{1};

}  // namespace

std::optional<wire::Mad> cm_message_in(const CapturedPacket& packet) {
  const bool is_mad = packet.opcode().service() == wire::Service::kUd &&
                      packet.headers.bth.dest_qp == wire::kManagementQp &&
                      packet.payload_size == wire::kMadSize;
  if (!is_mad || packet.payload.size() < kShortestUsefulMad) return std::nullopt;
  std::array<std::byte, wire::kMadSize> whole{};
  copy_bytes(packet.payload, whole);
  wire::Mad mad;
  return parse_mad(whole, mad) ? std::nullopt : std::optional{mad};
}

std::string CmExchange::service() const {
  if (const std::optional<wire::IpService> ip = wire::IpService::from_id(service_id)) {
    for (const auto& [space, name] : {std::pair{0x106, "TCP"}, {0x111, "UDP"}, {0x13F, "IB"}}) {
      if (ip->port_space == space) return fmt::format("{} port {}", name, ip->port);
    }
  }
  return fmt::format("service {:#x}", service_id);
}

bool CmExchange::began_with(const Flow& carrier, const wire::Mad& mad) const {
  if (mad.transaction != transaction || carrier.key.destination != flow->key.destination ||
      messages.at(mad.message.index()).count == 0)
    return false;
  const auto* request = std::get_if<wire::ConnectRequest>(&mad.message);
  if (request == nullptr) return std::get<wire::SidrRequest>(mad.message).service_id == service_id;
  return request->service_id == service_id && request->qpn == active_qp &&
         request->starting_psn == passive_psn;
}

// Each host chooses its own ids, so either id of a message may also stand for another exchange.
CmExchange* CmLog::find(const CapturedPacket& packet, const wire::Mad& mad) const {
  const Key receiver{packet.route.destination, mad.receiver()};
  const Key sender{packet.route.source, mad.sender()};
  const bool is_reply = std::holds_alternative<wire::ConnectReply>(mad.message);
  CmExchange* likeliest = nullptr;
  for (const auto& [active, passive] : {std::pair{receiver, sender}, std::pair{sender, receiver}}) {
    const auto found = by_active_side_.find(active);
    if (found == by_active_side_.end()) continue;
    CmExchange* exchange = found->second;
    if (is_reply && active != receiver) break;
    if (is_reply || exchange->passive_id == passive.second) return exchange;
    if (likeliest == nullptr || (likeliest->passive_id && !exchange->passive_id)) likeliest = exchange;
  }
  return likeliest;
}

CmExchange& CmLog::open(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad) {
  CmExchange*& known = by_active_side_[{packet.route.source, mad.sender()}];
  if (known != nullptr && known->began_with(flow, mad)) return *known;
  if (exchanges_.size() == scope_.max_connections) refuse_more_connections(scope_, packet.frame);

  known = &exchanges_.emplace_back(CmExchange{.flow = &flow, .transaction = mad.transaction});
  if (const auto* request = std::get_if<wire::ConnectRequest>(&mad.message)) {
    known->service_id = request->service_id;
    known->transport = request->transport;
    known->mtu = wire::mtu_from_code(request->mtu_code);
    if (request->path.ack_timeout != 0) known->ack_timeout = wire::ack_timeout(request->path.ack_timeout);
    known->retry_count = request->retry_count;
    known->active_qp = request->qpn;
    known->passive_psn = request->starting_psn;
  } else {
    known->service_id = std::get<wire::SidrRequest>(mad.message).service_id;
  }
  return *known;
}

CmExchange* CmLog::note(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad) {
  const bool opens = std::holds_alternative<wire::ConnectRequest>(mad.message) ||
                     std::holds_alternative<wire::SidrRequest>(mad.message);
  CmExchange* exchange = opens ? &open(flow, packet, mad) : find(packet, mad);
  if (exchange == nullptr) {
    report_refusal(flow, packet, mad, exchange);
    return nullptr;
  }

  CmExchange::Sendings& sendings = exchange->messages.at(mad.message.index());
  const auto* reply = std::get_if<wire::ConnectReply>(&mad.message);
  if (reply != nullptr && sendings.count > 0 && reply->qpn != exchange->passive_qp)
    return std::exchange(exchange->has_two_replies, true) ? nullptr : exchange;
  const Time interval = packet.time - std::exchange(sendings.last_time, packet.time);
  if (sendings.count > 0 && interval < kShortestCmRetry) return nullptr;
  sendings.add(packet.frame);
  if (sendings.count > 1) {
    if (is_in_scope(exchange)) {
      findings_.add(Kind::kCmRetry, {&flow, packet.frame, sendings.first_frame},
                    "the {} for {} goes out again from {} after {}; the first was frame {}.", mad.name(),
                    exchange->service(), flow.sender, describe_duration(interval), sendings.first_frame);
    }
    return nullptr;
  }

  report_refusal(flow, packet, mad, exchange);
  if (const auto* found = std::get_if<wire::SidrReply>(&mad.message)) exchange->passive_qp = found->qpn;
  if (reply == nullptr || exchange->sendings<wire::ConnectRequest>().count == 0) return nullptr;
  exchange->passive_qp = reply->qpn;
  exchange->passive_id = mad.sender();
  exchange->active_psn = reply->starting_psn;
  return exchange;
}

bool CmLog::is_in_scope(const CmExchange* exchange) const {
  return !scope_.qp || scope_.qp == wire::kManagementQp ||
         (exchange != nullptr && exchange->has_qp(*scope_.qp));
}

void CmLog::report_refusal(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad,
                           const CmExchange* exchange) {
  const auto report = [&](std::string_view what, std::string_view code, auto reason) {
    if (!is_in_scope(exchange)) return;
    findings_.add(Kind::kCmRefusal, {&flow, packet.frame}, "{} rejects a {} with {}{} ({} {}): {}.",
                  flow.sender, what, flow.receiver, exchange != nullptr ? " for " + exchange->service() : "",
                  code, static_cast<unsigned>(reason), explain(reason));
  };
  if (const auto* reject = std::get_if<wire::ConnectReject>(&mad.message))
    report("connection", "REJ reason", reject->reason);
  const auto* reply = std::get_if<wire::SidrReply>(&mad.message);
  if (reply != nullptr && reply->status != wire::SidrStatus::kFound)
    report("lookup", "SIDR status", reply->status);
}

void CmLog::finish() {
  for (const CmExchange& exchange : exchanges_) {
    if (!is_in_scope(&exchange) || exchange.sendings<wire::ConnectReject>().count > 0) continue;
    const auto check = [&](std::string_view name, const Occurrences& question, const Occurrences& answer) {
      if (question.count == 0 || answer.count > 0) return;
      findings_.add(Kind::kCmUnanswered, {exchange.flow, question.first_frame},
                    "the {} between {} and {} for {} is sent {}, and the capture has no answer to it.", name,
                    exchange.flow->sender, exchange.flow->receiver, exchange.service(),
                    counted(question.count, "time"));
    };
    check("REQ", exchange.sendings<wire::ConnectRequest>(), exchange.sendings<wire::ConnectReply>());
    check("DREQ", exchange.sendings<wire::DisconnectRequest>(), exchange.sendings<wire::DisconnectReply>());
    check("SIDR_REQ", exchange.sendings<wire::SidrRequest>(), exchange.sendings<wire::SidrReply>());
  }
}

}  // namespace rocemu::analysis
