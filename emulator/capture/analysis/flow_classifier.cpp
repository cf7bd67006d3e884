#include "emulator/capture/analysis/flow_classifier.hpp"

#include "emulator/capture/pcap/record.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::analysis {
namespace {

/// No send window is this large, so a longer step is neither a retry nor a loss.
constexpr std::uint32_t kLongestStep = 1U << 16U;
constexpr Time kPauseBetweenRuns = std::chrono::seconds{1};
constexpr std::size_t kFirstPsns = 3;

bool is_within_step(wire::Psn psn, wire::Psn last, std::uint32_t extra_back, std::uint32_t extra_ahead) {
  return (psn + kLongestStep + extra_back).since(last) <= (2 * kLongestStep) + extra_back + extra_ahead;
}

}  // namespace

void refuse_more_connections(const AnalysisOptions& options, std::uint64_t frame) {
  throw capture::UnreadableCapture{
      fmt::format("at frame {} it has more than {}, which is the limit: narrow it down with "
                  "--address, or raise the limit with --max-connections",
                  frame, counted(options.max_connections, "connection"))};
}

Flow* FlowClassifier::find(const CapturedPacket& packet) const {
  const auto found = latest_.find(FlowKey::of(packet));
  return found != latest_.end() ? found->second : nullptr;
}

Flow& FlowClassifier::create(const FlowKey& key, const CapturedPacket& packet) {
  Flow& flow = flows_.emplace_back(Flow{.index = static_cast<std::uint32_t>(flows_.size()),
                                        .key = key,
                                        .sender = capture::name_of(key.source),
                                        .receiver = capture::name_of(key.destination),
                                        .encapsulation = packet.encapsulation,
                                        .source_port = packet.route.source_port});
  histories_.emplace_back();
  latest_[key] = &flow;
  const auto reverse = flow.is_datagram() ? latest_.find(key.reversed()) : latest_.end();
  if (reverse != latest_.end() && reverse->second != &flow)
    join(flow, *reverse->second, PairingEvidence::kQpNumbers);
  return flow;
}

Flow& FlowClassifier::note(const CapturedPacket& packet) {
  // Packets come in runs of one flow, which saves most hash lookups.
  const bool goes_on = last_ != nullptr && last_->successor == nullptr && last_->key.fits(packet);
  Flow* flow = goes_on ? last_ : find(packet);
  if (flow == nullptr) flow = &create(FlowKey::of(packet), packet);
  last_ = flow;
  if (flow->is_management()) {
    const std::optional<wire::Mad> mad = cm_message_in(packet);
    if (const CapturedCmSession* session = mad ? cm_.note(*flow, packet, *mad) : nullptr)
      connect(*session, packet);
  }
  if (!flow->is_connected()) return *flow;

  detect_migration(*flow, packet);
  if (flow->is_reliable()) flow = &detect_reuse(*flow, packet);
  if (const std::uint64_t frame = follow(*flow, packet)) {
    flow = &take_over(*flow, packet, frame);
    follow(*flow, packet);
    histories_[flow->index].reuse.note(packet, nullptr);
  }
  learn_from(*flow, packet);
  return *flow;
}

void FlowClassifier::learn_from(Flow& flow, const CapturedPacket& packet) {
  // A successor may be made before a packet of its own shows its port.
  if (!std::exchange(histories_[flow.index].has_packets, true)) flow.source_port = packet.route.source_port;
  flow.mtu_estimate.note(packet);
  flow.has_rd_atomics |= wire::is_rd_atomic(packet.opcode().family());
  if (!packet.opcode().is_response() && flow.first_psns.size() < kFirstPsns &&
      (flow.first_psns.empty() || flow.first_psns.back() != packet.psn())) {
    flow.first_psns.push_back(packet.psn());
  }
  if (flow.partner == nullptr) pairing_.note(flow, packet);
}

void FlowClassifier::detect_migration(Flow& flow, const CapturedPacket& packet) {
  const FlowHistory& history = histories_[flow.index];
  const Flow* armed = migrations_.note(flow, packet, history.requests.length + history.responses.length == 0);
  if (armed == nullptr) return;
  const FlowHistory& earlier = histories_[armed->index];
  const PsnTrack& track = packet.opcode().is_response() ? earlier.responses : earlier.requests;
  if (track.length == 0 || is_within_step(packet.psn(), track.last, track.max_read_span, track.max_read_span))
    flow.migrated_from = armed;
}

std::uint64_t FlowClassifier::follow(Flow& flow, const CapturedPacket& packet) {
  if (starts_over(flow, packet)) return packet.frame;
  const bool is_response = packet.opcode().is_response();
  FlowHistory& history = histories_[flow.index];
  history.last_time = packet.time;
  PsnTrack& track = is_response ? history.responses : history.requests;
  const PsnTrack* requests =
      is_response && flow.partner != nullptr ? &histories_[flow.partner->index].requests : nullptr;

  const wire::Psn psn = packet.psn();
  const bool is_read = packet.opcode().family() == wire::Family::kReadRequest;
  const std::uint32_t max_read_span =
      std::max(requests != nullptr ? requests->max_read_span : track.max_read_span,
               is_read ? std::min(packet.headers.reth.length / wire::kMinMtu, 1U << 22U) : 0);
  const auto leads_here = [&](const PsnTrack& each) {
    return each.length > 0 && is_within_step(psn, each.last, max_read_span, max_read_span);
  };
  const auto outlier_leads_here = [&](const PsnTrack& each) {
    return each.outlier && is_within_step(psn, each.outlier->psn(), 0, max_read_span);
  };

  // One response is too little to go by, since it may be the one that is wrong.
  const bool is_new = track.length < (is_response ? 2 : 1);
  if (leads_here(track) || (requests != nullptr ? leads_here(*requests) : is_new)) {
    track = {.length = track.length + 1, .last = psn, .max_read_span = max_read_span};
    return 0;
  }
  if (requests != nullptr && outlier_leads_here(*requests)) return requests->outlier->frame;
  // The same PSN again may be a duplicate, or a NAK from a peer that was given another first PSN.
  if (outlier_leads_here(track) && psn != track.outlier->psn()) return track.outlier->frame;
  track.outlier = std::make_unique<CapturedPacket>(packet);
  track.outlier->payload = {};
  track.max_read_span = max_read_span;
  return 0;
}

// Detects a program that always starts from the same PSN, and is run twice on the same QP numbers.
bool FlowClassifier::starts_over(Flow& flow, const CapturedPacket& packet) {
  if (flow.first_psns.size() < 2 || packet.psn() != flow.first_psns.front() ||
      packet.opcode().is_response() || !packet.opcode().starts_message()) {
    return false;
  }
  const FlowHistory& history = histories_[flow.index];
  const Time pause = packet.time - history.last_time;
  const bool has_wrapped = !packet.psn().is_behind(history.requests.last);
  if (has_wrapped || (pause < kPauseBetweenRuns && pause >= Time{})) return false;

  pairing_.decide(flow);
  const PsnTrack* answers = flow.partner != nullptr ? &histories_[flow.partner->index].responses : nullptr;
  const bool is_all_answered =
      answers != nullptr && answers->length > 0 && !answers->last.is_behind(history.requests.last);
  return is_all_answered || !flow.is_reliable() ||
         (flow.partner == nullptr && history.reuse.contradicts_opening(packet));
}

Flow& FlowClassifier::detect_reuse(Flow& flow, const CapturedPacket& packet) {
  QpnReuseDetector& detector = histories_[flow.index].reuse;
  if (flow.partner == nullptr && !packet.opcode().is_response() && detector.returns_to_start(packet))
    pairing_.decide(flow);
  const bool has_partner = flow.partner != nullptr && flow.partner->successor == nullptr;
  QpnReuseDetector* partner = has_partner ? &histories_[flow.partner->index].reuse : nullptr;
  Flow* next = nullptr;
  if (partner != nullptr && detector.has_new_peer(packet, *partner)) {
    next = &take_over(flow, packet, packet.frame);
  } else if (const std::optional<QpnReuseDetector::Restart> first = detector.note(packet, partner)) {
    next = &restart(flow, packet, *first);
  } else {
    return flow;
  }
  histories_[next->index].reuse.note(packet, nullptr);
  return *next;
}

// The new connection's first requests have already passed, and were taken for the old one's.
Flow& FlowClassifier::restart(Flow& responses, const CapturedPacket& response,
                              QpnReuseDetector::Restart first) {
  const Flow& earlier = *responses.partner;
  Flow& requests = replace(earlier.key, response, first.frame);
  requests.source_port = earlier.source_port;
  requests.first_psns.push_back(first.psn);
  requests.has_rd_atomics = earlier.has_rd_atomics;
  const FlowHistory& history = histories_[earlier.index];
  histories_[requests.index] = {
      .requests = {.length = 1, .last = first.psn, .max_read_span = history.requests.max_read_span},
      .reuse = history.reuse,
      .last_time = response.time};

  Flow& next = replace(responses.key, response, first.frame);
  join(requests, next, PairingEvidence::kPsns);
  return next;
}

Flow& FlowClassifier::replace(const FlowKey& key, const CapturedPacket& packet, std::uint64_t frame) {
  const auto found = latest_.find(key);
  Flow* earlier = found != latest_.end() ? found->second : nullptr;
  Flow& flow = create(key, packet);
  if (earlier != nullptr) {
    pairing_.retire(*earlier);
    earlier->successor = &flow;
    earlier->successor_frame = frame;
  }
  return flow;
}

Flow& FlowClassifier::take_over(Flow& flow, const CapturedPacket& packet, std::uint64_t frame) {
  Flow& next = replace(flow.key, packet, frame);
  Flow* partner = flow.partner;
  if (partner != nullptr && partner->successor == nullptr) replace(partner->key, packet, frame);

  // The request that turned out to be the first has already passed.
  const Flow* requester = packet.opcode().is_response() ? partner : &flow;
  const CapturedPacket* first =
      requester != nullptr ? histories_[requester->index].requests.outlier.get() : nullptr;
  if (first != nullptr && first->frame == frame) {
    Flow& opened = *requester->successor;
    follow(opened, *first);
    histories_[opened.index].reuse.note(*first, nullptr);
    learn_from(opened, *first);
  }
  return next;
}

void FlowClassifier::connect(const CapturedCmSession& session, const CapturedPacket& reply) {
  constexpr std::array kServices{wire::Service::kRc, wire::Service::kUc, wire::Service::kRd,
                                 wire::Service::kXrc};
  const wire::Service service = kServices.at(static_cast<std::size_t>(session.transport));
  const FlowKey outward{reply.route.destination, reply.route.source, session.passive_qp, {}, service};
  const FlowKey inward{reply.route.source, reply.route.destination, session.active_qp, {}, service};
  if (session.has_two_replies) {
    // Unless the first REP has already been acted on, the PSNs have to tell.
    const auto is_in_use = [&](const FlowKey& key) {
      return latest_.contains(key) && !latest_.at(key)->first_psns.empty();
    };
    if (is_in_use(outward) || is_in_use(inward)) return;
    for (const FlowKey& key : {outward, inward}) replace(key, reply, reply.frame);
    return;
  }
  const auto open = [&](const FlowKey& key, wire::Psn first_psn) -> Flow& {
    Flow& flow = replace(key, reply, reply.frame);
    flow.session = &session;
    flow.cm_start_psn = first_psn;
    flow.cm_mtu = session.mtu;
    histories_.back().requests = {.length = 1, .last = first_psn};
    return flow;
  };
  Flow& first = open(outward, session.active_psn);
  join(first, open(inward, session.passive_psn), PairingEvidence::kCm);
}

void FlowClassifier::finish() {
  pairing_.decide_the_rest();
  cm_.finish();
}

}  // namespace rocemu::analysis
