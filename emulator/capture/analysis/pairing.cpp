#include "emulator/capture/analysis/pairing.hpp"

#include <tuple>

namespace rocemu::analysis {
namespace {

/// A response this close to a flow's requests may still be for it: the capture may lack some, or be out of
/// order.
constexpr std::uint32_t kPsnSlack = 4096;
constexpr std::size_t kMaxCandidates = 96;
/// After this many responses, a flow that alone fits them all and has the same UDP port is the partner.
constexpr std::uint32_t kConvincingHits = 8;
/// If more flows than this share one UDP port, some would fit any QP number by chance.
constexpr std::size_t kMaxFlowsWithOnePort = 64;

/// Linux and current hardware fold the UDP source port from the two QP numbers, unless a flow label is set.
bool has_port_of_pair(const Flow& one, const Flow& other) {
  const std::uint16_t port =
      wire::source_port_for(default_flow_label(one.key.destination_qp, other.key.destination_qp));
  return one.source_port == port && other.source_port == port;
}

}  // namespace

bool Pairing::FlowSummary::is_near(wire::Psn psn) const {
  return extent > 0 && (psn + kPsnSlack).since(first) < extent + (2 * kPsnSlack);
}

Pairing::FlowSummary& Pairing::summary_of(Flow& flow) {
  if (summaries_.size() <= flow.index) summaries_.resize(flow.index + 1);
  FlowSummary& summary = summaries_[flow.index];
  if (summary.flow != nullptr) return summary;
  summary.flow = &flow;
  summary.outward = &host_pairs_[hosts_of(flow.key)];
  summary.inward = &host_pairs_[hosts_of(flow.key.reversed())];
  summary.outward->unpaired.count(flow);
  return summary;
}

void Pairing::note(Flow& flow, const CapturedPacket& packet) {
  FlowSummary& summary = summary_of(flow);
  if (packet.opcode().is_response()) return note_response(summary, packet);
  note_request(summary, packet);
}

void Pairing::note_request(FlowSummary& summary, const CapturedPacket& request) {
  const wire::Psn psn = request.psn();
  if (summary.extent == 0) {
    summary.listed_at = summary.first = psn;
    summary.outward->unpaired.add(*summary.flow, psn);
  }
  if (psn.is_behind(summary.first) && !summary.has_sent(psn)) {
    summary.extent += summary.first.since(psn);
    summary.first = psn;
  }
  const bool is_read = request.opcode().family() == wire::Family::kReadRequest;
  const std::uint32_t span = is_read ? wire::packets_for(request.headers.reth.length, wire::kMinMtu) : 1;
  summary.extent = std::min(std::max(summary.extent, psn.since(summary.first) + span), wire::kMask24);
  summary.outward->unpaired.note_extent(summary.extent);
  if (request.opcode().ends_message()) ++summary.messages;
}

void Pairing::note_response(FlowSummary& summary, const CapturedPacket& response) {
  const wire::Psn psn = summary.last_response = response.psn();
  const bool is_first = ++summary.responses == 1;
  // Searches back off, or a flow whose requests are not in the capture would search on every packet.
  const bool is_search_due = std::has_single_bit(summary.responses);
  if ((is_search_due || response.opcode().starts_message()) && find_by_folded_port(summary)) return;
  if (summary.flow->has_ambiguous_partner) return;
  if (is_search_due && std::ranges::none_of(summary.candidates, &Candidate::is_flawless))
    find_candidates(summary);

  comparisons_ += summary.candidates.size();
  for (Candidate& candidate : summary.candidates) {
    FlowSummary& other = summaries_[candidate.flow->index];
    const bool is_hit = other.has_sent(psn) && candidate.flow->partner == nullptr;
    if (is_hit && candidate.hits == 0) ++other.claimants;
    ++(is_hit ? candidate.hits : candidate.misses);
    candidate.is_flawless =
        is_hit && (is_first ? response.headers.aeth.msn <= other.messages : candidate.is_flawless);
  }
  if (is_first && std::ranges::none_of(summary.candidates, &Candidate::is_flawless))
    summary.outward->lacks_requests = true;
  join_if_beyond_doubt(summary);
}

void Pairing::join_if_beyond_doubt(FlowSummary& summary) {
  const auto has_no_miss = [](const Candidate& candidate) { return candidate.misses == 0; };
  if (std::ranges::count_if(summary.candidates, has_no_miss) != 1) return;
  const Candidate& only = *std::ranges::find_if(summary.candidates, has_no_miss);
  if (only.hits >= kConvincingHits && is_singled_out_by_port(summary, *only.flow))
    join_unless_ambiguous(summary);
}

// This is how nearly all flows find their partners, whatever the PSNs of the others are.
bool Pairing::find_by_folded_port(FlowSummary& summary) {
  Flow& flow = *summary.flow;
  const UnpairedFlows& unpaired = summary.inward->unpaired;
  const bool is_common = unpaired.is_common(flow.source_port);
  if (is_common && summary.responses > 1) return false;
  UnpairedFlows::Nearest nearest = unpaired.nearest(summary.last_response, flow.source_port);
  comparisons_ += nearest.flows.size();
  if (summary.responses == 1) {
    ++summary.outward->responders;
    if (!nearest.flows.empty()) ++summary.outward->responders_with_same_port;
  }
  std::erase_if(nearest.flows, [&](const Flow* other) {
    return other == &flow || !has_port_of_pair(flow, *other) ||
           !summaries_[other->index].has_sent(summary.last_response);
  });
  if (is_common || !nearest.is_complete || nearest.flows.size() != 1) return false;
  join_and_unlist(flow, *nearest.flows.front(), PairingEvidence::kPsns);
  return true;
}

void Pairing::find_candidates(FlowSummary& summary) {
  const UnpairedFlows& unpaired = summary.inward->unpaired;
  const UnpairedFlows::Nearest by_port = unpaired.nearest(summary.last_response, summary.flow->source_port);
  const UnpairedFlows::Nearest by_psn = unpaired.nearest(summary.last_response);
  if (!by_psn.is_complete && !summary.truncated_up_to) summary.truncated_up_to = PortMatch::kNone;
  if (!by_port.is_complete) summary.truncated_up_to = PortMatch::kFolded;
  for (const UnpairedFlows::Nearest* nearest : {&by_port, &by_psn}) {
    comparisons_ += nearest->flows.size();
    for (Flow* other : nearest->flows) add_candidate(summary, *other);
  }
}

void Pairing::add_candidate(FlowSummary& summary, Flow& flow) {
  FlowSummary& other = summaries_[flow.index];
  const PortMatch match = match_ports(summary, flow);
  if (&other == &summary || (match == PortMatch::kNone && !other.is_near(summary.last_response)) ||
      std::ranges::find(summary.candidates, &flow, &Candidate::flow) != summary.candidates.end())
    return;
  if (summary.candidates.size() >= kMaxCandidates) {
    summary.truncated_up_to = std::max(summary.truncated_up_to, std::optional{match});
    return;
  }
  summary.candidates.push_back({.flow = &flow});
  other.responders.push_back(summary.flow);
}

Pairing::PortMatch Pairing::match_ports(const FlowSummary& summary, const Flow& other) {
  const std::uint16_t port = summary.flow->source_port;
  if (port == 0 || port != other.source_port) return PortMatch::kNone;
  if (has_port_of_pair(*summary.flow, other) && !summary.inward->unpaired.is_common(port))
    return PortMatch::kFolded;
  // Where each direction chooses a port of its own, two flows have the same only by chance.
  const HostPair& hosts = *summary.outward;
  const bool is_usual = hosts.responders - hosts.responders_with_same_port <= hosts.responders / 8;
  return is_usual ? PortMatch::kSame : PortMatch::kNone;
}

bool Pairing::is_singled_out_by_port(const FlowSummary& summary, const Flow& other) {
  return match_ports(summary, other) != PortMatch::kNone &&
         !summary.inward->unpaired.is_common(other.source_port);
}

// Where requests are missing, the best candidate may only share its PSNs with the true partner. Any sign that
// PSNs are shared is then reason for doubt.
bool Pairing::may_fit_by_chance(const FlowSummary& summary, const Candidate& candidate) const {
  if (!summary.outward->lacks_requests || is_singled_out_by_port(summary, *candidate.flow)) return false;
  return summaries_[candidate.flow->index].claimants > 1 ||
         std::ranges::any_of(summary.candidates,
                             [&](const Candidate& other) { return &other != &candidate && other.hits > 0; });
}

Pairing::Choice Pairing::choose(const FlowSummary& summary) {
  // A port that follows from the two QP numbers outweighs PSNs that fit on a flow with another port.
  const auto rank = [&](const Candidate& candidate) {
    const PortMatch match = match_ports(summary, *candidate.flow);
    return std::tuple{candidate.hits > 0 && match != PortMatch::kNone, match == PortMatch::kFolded,
                      candidate.hits > 0, match, candidate.is_flawless};
  };
  // More hits prove nothing against another candidate, whose requests the capture may lack. They only order
  // guesses.
  const auto merit = [&](const Candidate& candidate) {
    return std::pair{rank(candidate), std::int64_t{candidate.hits} - candidate.misses};
  };
  const auto is_open = [](const Candidate& candidate) { return candidate.flow->partner == nullptr; };

  comparisons_ += summary.candidates.size();
  const Candidate* best = nullptr;
  for (const Candidate& candidate : summary.candidates) {
    if (!is_open(candidate)) continue;
    const PortMatch match = match_ports(summary, *candidate.flow);
    const bool is_credible =
        candidate.hits > candidate.misses || match == PortMatch::kFolded ||
        (summary.candidates.size() == 1 && (candidate.hits > 0 || match != PortMatch::kNone));
    if (is_credible && (best == nullptr || merit(candidate) > merit(*best))) best = &candidate;
  }
  if (best == nullptr) return {.is_ambiguous = summary.truncated_up_to.has_value()};
  return {.best = best,
          .is_ambiguous = summary.truncated_up_to >= match_ports(summary, *best->flow) ||
                          may_fit_by_chance(summary, *best) ||
                          std::ranges::any_of(summary.candidates, [&](const Candidate& other) {
                            return &other != best && is_open(other) && rank(other) >= rank(*best);
                          })};
}

bool Pairing::join_unless_ambiguous(FlowSummary& summary) {
  if (summary.flow->partner != nullptr || summary.flow->has_ambiguous_partner) return true;
  const Choice choice = choose(summary);
  if (choice.best != nullptr && !choice.is_ambiguous)
    join_and_unlist(*summary.flow, *choice.best->flow, PairingEvidence::kPsns);
  return !choice.is_ambiguous;
}

void Pairing::decide(Flow& flow) {
  if (flow.index >= summaries_.size() || summaries_[flow.index].flow == nullptr) return;
  FlowSummary& summary = summaries_[flow.index];
  for (const Flow* responder : std::exchange(summary.responders, {})) {
    if (flow.partner == nullptr) join_unless_ambiguous(summaries_[responder->index]);
  }
  if (!join_unless_ambiguous(summary)) flow.has_ambiguous_partner = true;
}

void Pairing::unlist(FlowSummary& summary) {
  if (const std::optional<wire::Psn> psn = std::exchange(summary.listed_at, std::nullopt))
    summary.outward->unpaired.remove(*summary.flow, *psn);
}

void Pairing::retire(const Flow& flow) {
  if (flow.index >= summaries_.size() || summaries_[flow.index].flow == nullptr) return;
  FlowSummary& summary = summaries_[flow.index];
  unlist(summary);
  summary.outward->unpaired.uncount(flow);
}

void Pairing::join_and_unlist(Flow& flow, Flow& partner, PairingEvidence evidence) {
  join(flow, partner, evidence);
  for (const Flow* each : {&flow, &partner}) {
    FlowSummary& summary = summaries_[each->index];
    unlist(summary);
    summary.candidates = std::vector<Candidate>{};
    summary.responders = std::vector<Flow*>{};
  }
}

void Pairing::guess(FlowSummary& summary) {
  if (const Candidate* best = choose(summary).best)
    return join_and_unlist(*summary.flow, *best->flow, PairingEvidence::kGuess);
  // Earlier guesses have taken all its candidates.
  for (Flow* other : summary.inward->unpaired.nearest(summary.last_response).flows) {
    ++comparisons_;
    if (other != summary.flow && summaries_[other->index].is_near(summary.last_response))
      return join_and_unlist(*summary.flow, *other, PairingEvidence::kGuess);
  }
}

void Pairing::join_by_qp_numbers(const std::vector<Flow*>& flows, const std::vector<Flow*>& others) {
  for (Flow* flow : flows) {
    const auto same_port = std::ranges::equal_range(others, flow->source_port, {}, &Flow::source_port);
    if (same_port.size() > kMaxFlowsWithOnePort) continue;
    comparisons_ += same_port.size();
    for (Flow* other : same_port) {
      if (other != flow && flow->partner == nullptr && other->partner == nullptr &&
          has_port_of_pair(*flow, *other))
        join_and_unlist(*flow, *other, PairingEvidence::kQpNumbers);
    }
  }
}

void Pairing::decide_the_rest() {
  for (FlowSummary& summary : summaries_) {
    if (summary.flow != nullptr && summary.flow->partner == nullptr && summary.flow->has_ambiguous_partner)
      guess(summary);
  }
  std::unordered_map<FlowKey, std::vector<Flow*>, HashFlowKey> singles;
  for (const FlowSummary& summary : summaries_) {
    if (summary.flow != nullptr && summary.flow->partner == nullptr)
      singles[hosts_of(summary.flow->key)].push_back(summary.flow);
  }
  for (auto& [hosts, flows] : singles) std::ranges::stable_sort(flows, {}, &Flow::source_port);

  for (const auto& [hosts, flows] : singles) {
    const auto reverse = singles.find(hosts.reversed());
    if (reverse == singles.end()) continue;
    const std::vector<Flow*>& others = reverse->second;
    join_by_qp_numbers(flows, others);
    const std::size_t flows_in_one_connection = &flows == &others ? 2 : 1;
    const bool is_only_choice = flows.size() == flows_in_one_connection && others.size() == flows.size();
    if (is_only_choice && flows.front()->partner == nullptr)
      join_and_unlist(*flows.front(), *others.back(), PairingEvidence::kOnlyChoice);
  }
}

}  // namespace rocemu::analysis
