#include "emulator/capture/analysis/pairing.hpp"

#include <tuple>

namespace rocemu::analysis {
namespace {

/// A response this close to a flow's requests may still be for it: the capture may lack some, or be out of
/// order.
constexpr std::uint32_t kPsnSlack = 4096;
constexpr std::size_t kMostCandidates = 96;
/// After this many responses, a flow that alone fits them all and has the same UDP port is the partner.
constexpr std::uint32_t kConvincingHits = 8;
/// Of more flows than this with one UDP port, some would fit any QP number by chance.
constexpr std::size_t kMostFlowsWithOnePort = 64;

/// Linux and current hardware fold the UDP source port from the two QP numbers, unless a flow label is set.
bool has_port_of_pair(const Flow& one, const Flow& other) {
  const std::uint16_t port =
      wire::source_port_for(default_flow_label(one.key.destination_qp, other.key.destination_qp));
  return one.source_port == port && other.source_port == port;
}

}  // namespace

bool Pairing::Sketch::is_near(wire::Psn psn) const {
  return extent > 0 && (psn + kPsnSlack).since(first) < extent + (2 * kPsnSlack);
}

Pairing::Sketch& Pairing::sketch_of(Flow& flow) {
  if (sketches_.size() <= flow.index) sketches_.resize(flow.index + 1);
  Sketch& sketch = sketches_[flow.index];
  if (sketch.flow != nullptr) return sketch;
  sketch.flow = &flow;
  sketch.outward = &host_pairs_[hosts_of(flow.key)];
  sketch.inward = &host_pairs_[hosts_of(flow.key.reversed())];
  sketch.outward->unpaired.count(flow);
  return sketch;
}

void Pairing::note(Flow& flow, const CapturedPacket& packet) {
  Sketch& sketch = sketch_of(flow);
  if (packet.opcode().is_response()) return note_response(sketch, packet);
  note_request(sketch, packet);
}

void Pairing::note_request(Sketch& sketch, const CapturedPacket& request) {
  const wire::Psn psn = request.psn();
  if (sketch.extent == 0) {
    sketch.listed_at = sketch.first = psn;
    sketch.outward->unpaired.add(*sketch.flow, psn);
  }
  if (psn.is_behind(sketch.first) && !sketch.has_sent(psn)) {
    sketch.extent += sketch.first.since(psn);
    sketch.first = psn;
  }
  const bool is_read = request.opcode().family() == wire::Family::kReadRequest;
  const std::uint32_t span = is_read ? wire::packets_for(request.headers.reth.length, wire::kMinMtu) : 1;
  sketch.extent = std::min(std::max(sketch.extent, psn.since(sketch.first) + span), wire::kMask24);
  sketch.outward->unpaired.note_extent(sketch.extent);
  if (request.opcode().ends_message()) ++sketch.messages;
}

void Pairing::note_response(Sketch& sketch, const CapturedPacket& response) {
  const wire::Psn psn = sketch.last_response = response.psn();
  const bool is_first = ++sketch.responses == 1;
  // Less and less often, or a flow whose requests are not in the capture would search on every packet.
  const bool is_search_due = std::has_single_bit(sketch.responses);
  if ((is_search_due || response.opcode().starts_message()) && find_by_folded_port(sketch)) return;
  if (sketch.flow->has_rivals) return;
  if (is_search_due && std::ranges::none_of(sketch.candidates, &Candidate::is_flawless))
    find_candidates(sketch);

  comparisons_ += sketch.candidates.size();
  for (Candidate& candidate : sketch.candidates) {
    Sketch& other = sketches_[candidate.flow->index];
    const bool is_hit = other.has_sent(psn) && candidate.flow->partner == nullptr;
    if (is_hit && candidate.hits == 0) ++other.claimants;
    ++(is_hit ? candidate.hits : candidate.misses);
    candidate.is_flawless =
        is_hit && (is_first ? response.headers.aeth.msn <= other.messages : candidate.is_flawless);
  }
  if (is_first && std::ranges::none_of(sketch.candidates, &Candidate::is_flawless))
    sketch.outward->lacks_requests = true;
  join_if_beyond_doubt(sketch);
}

void Pairing::join_if_beyond_doubt(Sketch& sketch) {
  const auto has_no_miss = [](const Candidate& candidate) { return candidate.misses == 0; };
  if (std::ranges::count_if(sketch.candidates, has_no_miss) != 1) return;
  const Candidate& only = *std::ranges::find_if(sketch.candidates, has_no_miss);
  if (only.hits >= kConvincingHits && is_singled_out_by_port(sketch, *only.flow))
    join_unless_rivalled(sketch);
}

// This is how nearly all flows find their partners, whatever the PSNs of the others are.
bool Pairing::find_by_folded_port(Sketch& sketch) {
  Flow& flow = *sketch.flow;
  const UnpairedFlows& unpaired = sketch.inward->unpaired;
  const bool is_common = unpaired.is_common(flow.source_port);
  if (is_common && sketch.responses > 1) return false;
  UnpairedFlows::Nearest nearest = unpaired.nearest(sketch.last_response, flow.source_port);
  comparisons_ += nearest.flows.size();
  if (sketch.responses == 1) {
    ++sketch.outward->responders;
    if (!nearest.flows.empty()) ++sketch.outward->responders_with_same_port;
  }
  std::erase_if(nearest.flows, [&](const Flow* other) {
    return other == &flow || !has_port_of_pair(flow, *other) ||
           !sketches_[other->index].has_sent(sketch.last_response);
  });
  if (is_common || !nearest.is_complete || nearest.flows.size() != 1) return false;
  join_and_unlist(flow, *nearest.flows.front(), Evidence::kPsns);
  return true;
}

void Pairing::find_candidates(Sketch& sketch) {
  const UnpairedFlows& unpaired = sketch.inward->unpaired;
  const UnpairedFlows::Nearest by_port = unpaired.nearest(sketch.last_response, sketch.flow->source_port);
  const UnpairedFlows::Nearest by_psn = unpaired.nearest(sketch.last_response);
  if (!by_psn.is_complete && !sketch.crowded_up_to) sketch.crowded_up_to = PortMatch::kNone;
  if (!by_port.is_complete) sketch.crowded_up_to = PortMatch::kFolded;
  for (const UnpairedFlows::Nearest* nearest : {&by_port, &by_psn}) {
    comparisons_ += nearest->flows.size();
    for (Flow* other : nearest->flows) add_candidate(sketch, *other);
  }
}

void Pairing::add_candidate(Sketch& sketch, Flow& flow) {
  Sketch& other = sketches_[flow.index];
  const PortMatch match = match_ports(sketch, flow);
  if (&other == &sketch || (match == PortMatch::kNone && !other.is_near(sketch.last_response)) ||
      std::ranges::find(sketch.candidates, &flow, &Candidate::flow) != sketch.candidates.end())
    return;
  if (sketch.candidates.size() >= kMostCandidates) {
    sketch.crowded_up_to = std::max(sketch.crowded_up_to, std::optional{match});
    return;
  }
  sketch.candidates.push_back({.flow = &flow});
  other.responders.push_back(sketch.flow);
}

Pairing::PortMatch Pairing::match_ports(const Sketch& sketch, const Flow& other) {
  const std::uint16_t port = sketch.flow->source_port;
  if (port == 0 || port != other.source_port) return PortMatch::kNone;
  if (has_port_of_pair(*sketch.flow, other) && !sketch.inward->unpaired.is_common(port))
    return PortMatch::kFolded;
  // Where each direction chooses a port of its own, two flows have the same only by chance.
  const HostPair& hosts = *sketch.outward;
  const bool is_usual = hosts.responders - hosts.responders_with_same_port <= hosts.responders / 8;
  return is_usual ? PortMatch::kSame : PortMatch::kNone;
}

bool Pairing::is_singled_out_by_port(const Sketch& sketch, const Flow& other) {
  return match_ports(sketch, other) != PortMatch::kNone &&
         !sketch.inward->unpaired.is_common(other.source_port);
}

// Where requests are missing, the best on offer may only share its PSNs with the true partner. Any sign that
// PSNs are shared is then reason for doubt.
bool Pairing::may_fit_by_chance(const Sketch& sketch, const Candidate& candidate) const {
  if (!sketch.outward->lacks_requests || is_singled_out_by_port(sketch, *candidate.flow)) return false;
  return sketches_[candidate.flow->index].claimants > 1 ||
         std::ranges::any_of(sketch.candidates,
                             [&](const Candidate& other) { return &other != &candidate && other.hits > 0; });
}

Pairing::Choice Pairing::choose(const Sketch& sketch) {
  // The port of that very pair outweighs PSNs that fit by chance, on a flow with another port.
  const auto rank = [&](const Candidate& candidate) {
    const PortMatch match = match_ports(sketch, *candidate.flow);
    return std::tuple{candidate.hits > 0 && match != PortMatch::kNone, match == PortMatch::kFolded,
                      candidate.hits > 0, match, candidate.is_flawless};
  };
  // A count of hits proves nothing against a rival, whose requests the capture may lack. It only orders
  // guesses.
  const auto merit = [&](const Candidate& candidate) {
    return std::pair{rank(candidate), std::int64_t{candidate.hits} - candidate.misses};
  };
  const auto is_open = [](const Candidate& candidate) { return candidate.flow->partner == nullptr; };

  comparisons_ += sketch.candidates.size();
  const Candidate* best = nullptr;
  for (const Candidate& candidate : sketch.candidates) {
    if (!is_open(candidate)) continue;
    const PortMatch match = match_ports(sketch, *candidate.flow);
    const bool is_credible =
        candidate.hits > candidate.misses || match == PortMatch::kFolded ||
        (sketch.candidates.size() == 1 && (candidate.hits > 0 || match != PortMatch::kNone));
    if (is_credible && (best == nullptr || merit(candidate) > merit(*best))) best = &candidate;
  }
  if (best == nullptr) return {.has_rival = sketch.crowded_up_to.has_value()};
  return {.best = best,
          .has_rival = sketch.crowded_up_to >= match_ports(sketch, *best->flow) ||
                       may_fit_by_chance(sketch, *best) ||
                       std::ranges::any_of(sketch.candidates, [&](const Candidate& other) {
                         return &other != best && is_open(other) && rank(other) >= rank(*best);
                       })};
}

bool Pairing::join_unless_rivalled(Sketch& sketch) {
  if (sketch.flow->partner != nullptr || sketch.flow->has_rivals) return true;
  const Choice choice = choose(sketch);
  if (choice.best != nullptr && !choice.has_rival)
    join_and_unlist(*sketch.flow, *choice.best->flow, Evidence::kPsns);
  return !choice.has_rival;
}

void Pairing::decide(Flow& flow) {
  if (flow.index >= sketches_.size() || sketches_[flow.index].flow == nullptr) return;
  Sketch& sketch = sketches_[flow.index];
  for (const Flow* responder : std::exchange(sketch.responders, {})) {
    if (flow.partner == nullptr) join_unless_rivalled(sketches_[responder->index]);
  }
  if (!join_unless_rivalled(sketch)) flow.has_rivals = true;
}

void Pairing::unlist(Sketch& sketch) {
  if (const std::optional<wire::Psn> psn = std::exchange(sketch.listed_at, std::nullopt))
    sketch.outward->unpaired.remove(*sketch.flow, *psn);
}

void Pairing::retire(const Flow& flow) {
  if (flow.index >= sketches_.size() || sketches_[flow.index].flow == nullptr) return;
  Sketch& sketch = sketches_[flow.index];
  unlist(sketch);
  sketch.outward->unpaired.uncount(flow);
}

void Pairing::join_and_unlist(Flow& flow, Flow& partner, Evidence evidence) {
  join(flow, partner, evidence);
  for (const Flow* each : {&flow, &partner}) {
    Sketch& sketch = sketches_[each->index];
    unlist(sketch);
    sketch.candidates = std::vector<Candidate>{};
    sketch.responders = std::vector<Flow*>{};
  }
}

void Pairing::guess(Sketch& sketch) {
  if (const Candidate* best = choose(sketch).best)
    return join_and_unlist(*sketch.flow, *best->flow, Evidence::kGuess);
  // Earlier guesses have taken all its candidates.
  for (Flow* other : sketch.inward->unpaired.nearest(sketch.last_response).flows) {
    ++comparisons_;
    if (other != sketch.flow && sketches_[other->index].is_near(sketch.last_response))
      return join_and_unlist(*sketch.flow, *other, Evidence::kGuess);
  }
}

void Pairing::join_by_qp_numbers(const std::vector<Flow*>& flows, const std::vector<Flow*>& others) {
  for (Flow* flow : flows) {
    const auto same_port = std::ranges::equal_range(others, flow->source_port, {}, &Flow::source_port);
    if (same_port.size() > kMostFlowsWithOnePort) continue;
    comparisons_ += same_port.size();
    for (Flow* other : same_port) {
      if (other != flow && flow->partner == nullptr && other->partner == nullptr &&
          has_port_of_pair(*flow, *other))
        join_and_unlist(*flow, *other, Evidence::kQpNumbers);
    }
  }
}

void Pairing::decide_the_rest() {
  for (Sketch& sketch : sketches_) {
    if (sketch.flow != nullptr && sketch.flow->partner == nullptr && sketch.flow->has_rivals) guess(sketch);
  }
  std::unordered_map<FlowKey, std::vector<Flow*>, HashFlowKey> singles;
  for (const Sketch& sketch : sketches_) {
    if (sketch.flow != nullptr && sketch.flow->partner == nullptr)
      singles[hosts_of(sketch.flow->key)].push_back(sketch.flow);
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
      join_and_unlist(*flows.front(), *others.back(), Evidence::kOnlyChoice);
  }
}

}  // namespace rocemu::analysis
