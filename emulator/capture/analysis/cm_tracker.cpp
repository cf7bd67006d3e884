#include "emulator/capture/analysis/cm_tracker.hpp"

#include "wire/ip_service.hpp"

namespace rocemu::analysis {
namespace {

/// Through the MTU of a REQ, which is the last field that the analysis needs.
constexpr std::size_t kShortestUsefulMad = 76;
/// No CM timer is shorter, so a quicker repeat is a duplicate that the capture made.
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

std::string CapturedCmSession::service() const {
  if (const std::optional<wire::IpService> ip = wire::IpService::from_id(service_id)) {
    for (const auto& [space, name] :
         {std::pair{0x106, "TCP"}, {0x111, "UDP"}, {0x13F, "IB"}, {0x001, "SDP"}}) {
      if (ip->port_space == space) return fmt::format("{} port {}", name, ip->port);
    }
  }
  return fmt::format("service {:#x}", service_id);
}

bool CapturedCmSession::began_with(const Flow& carrier, const wire::Mad& mad) const {
  if (mad.transaction != transaction || carrier.key.destination != flow->key.destination ||
      messages.at(mad.message.index()).count == 0)
    return false;
  const auto* request = std::get_if<wire::ConnectRequest>(&mad.message);
  if (request == nullptr) return std::get<wire::SidrRequest>(mad.message).service_id == service_id;
  return request->service_id == service_id && request->qpn == active_qp &&
         request->starting_psn == passive_psn;
}

// Each host chooses its own communication IDs, so either ID of a message may also belong to another session.
CapturedCmSession* CmTracker::find(const CapturedPacket& packet, const wire::Mad& mad) const {
  const Key receiver{packet.route.destination, mad.receiver()};
  const Key sender{packet.route.source, mad.sender()};
  const bool is_reply = std::holds_alternative<wire::ConnectReply>(mad.message);
  CapturedCmSession* likeliest = nullptr;
  for (const auto& [active, passive] : {std::pair{receiver, sender}, std::pair{sender, receiver}}) {
    const auto found = by_active_side_.find(active);
    if (found == by_active_side_.end()) continue;
    CapturedCmSession* session = found->second;
    if (is_reply && active != receiver) break;
    if (is_reply || session->passive_id == passive.second) return session;
    if (likeliest == nullptr || (likeliest->passive_id && !session->passive_id)) likeliest = session;
  }
  return likeliest;
}

CapturedCmSession& CmTracker::open(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad) {
  CapturedCmSession*& known = by_active_side_[{packet.route.source, mad.sender()}];
  if (known != nullptr && known->began_with(flow, mad)) return *known;
  if (sessions_.size() == options_.max_connections) refuse_more_connections(options_, packet.frame);

  known = &sessions_.emplace_back(CapturedCmSession{.flow = &flow, .transaction = mad.transaction});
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

CapturedCmSession* CmTracker::note(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad) {
  const bool opens = std::holds_alternative<wire::ConnectRequest>(mad.message) ||
                     std::holds_alternative<wire::SidrRequest>(mad.message);
  CapturedCmSession* session = opens ? &open(flow, packet, mad) : find(packet, mad);
  if (session == nullptr) {
    report_rejection(flow, packet, mad, session);
    return nullptr;
  }

  CapturedCmSession::Transmissions& transmissions = session->messages.at(mad.message.index());
  const auto* reply = std::get_if<wire::ConnectReply>(&mad.message);
  if (reply != nullptr && transmissions.count > 0 && reply->qpn != session->passive_qp)
    return std::exchange(session->has_two_replies, true) ? nullptr : session;
  const Time interval = packet.time - std::exchange(transmissions.last_time, packet.time);
  if (transmissions.count > 0 && interval < kShortestCmRetry) return nullptr;
  transmissions.add(packet.frame);
  if (transmissions.count > 1) {
    if (is_in_scope(session)) {
      findings_.add(Kind::kCmRetry, {&flow, packet.frame, transmissions.first_frame},
                    "the {} for {} goes out again from {} after {}; the first was frame {}.", mad.name(),
                    session->service(), flow.sender, describe_duration(interval), transmissions.first_frame);
    }
    return nullptr;
  }

  report_rejection(flow, packet, mad, session);
  if (const auto* found = std::get_if<wire::SidrReply>(&mad.message)) session->passive_qp = found->qpn;
  if (reply == nullptr || session->transmissions<wire::ConnectRequest>().count == 0) return nullptr;
  session->passive_qp = reply->qpn;
  session->passive_id = mad.sender();
  session->active_psn = reply->starting_psn;
  return session;
}

bool CmTracker::is_in_scope(const CapturedCmSession* session) const {
  return !options_.qp || options_.qp == wire::kManagementQp ||
         (session != nullptr && session->has_qp(*options_.qp));
}

void CmTracker::report_rejection(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad,
                                 const CapturedCmSession* session) {
  const auto report = [&](std::string_view what, std::string_view code, auto reason) {
    if (!is_in_scope(session)) return;
    findings_.add(Kind::kCmRefusal, {&flow, packet.frame}, "{} rejects a {} with {}{} ({} {}): {}.",
                  flow.sender, what, flow.receiver, session != nullptr ? " for " + session->service() : "",
                  code, static_cast<unsigned>(reason), explain(reason));
  };
  if (const auto* reject = std::get_if<wire::ConnectReject>(&mad.message))
    report("connection", "REJ reason", reject->reason);
  const auto* reply = std::get_if<wire::SidrReply>(&mad.message);
  if (reply != nullptr && reply->status != wire::SidrStatus::kFound)
    report("lookup", "SIDR status", reply->status);
}

void CmTracker::finish() {
  for (const CapturedCmSession& session : sessions_) {
    if (!is_in_scope(&session) || session.transmissions<wire::ConnectReject>().count > 0) continue;
    const auto check = [&](std::string_view name, const Occurrences& question, const Occurrences& answer) {
      if (question.count == 0 || answer.count > 0) return;
      findings_.add(Kind::kCmUnanswered, {session.flow, question.first_frame},
                    "the {} between {} and {} for {} is sent {}, and the capture has no answer to it.", name,
                    session.flow->sender, session.flow->receiver, session.service(),
                    counted(question.count, "time"));
    };
    check("REQ", session.transmissions<wire::ConnectRequest>(), session.transmissions<wire::ConnectReply>());
    check("DREQ", session.transmissions<wire::DisconnectRequest>(),
          session.transmissions<wire::DisconnectReply>());
    check("SIDR_REQ", session.transmissions<wire::SidrRequest>(), session.transmissions<wire::SidrReply>());
  }
}

}  // namespace rocemu::analysis
