#include "emulator/analysis/pairing.hpp"

#include <tuple>

namespace rocemu::analysis {
namespace {

/// A response this close to a flow's requests may still be for it: the capture may lack some, or be out of
/// order.
constexpr std::uint32_t kPsnSlack = 4096;
constexpr std::size_t kMostCandidates = 256;
/// After this many responses, a flow that alone fits them all and has the same UDP port is the partner.
constexpr std::uint32_t kConvincingHits = 8;
/// Beyond this many flows between two hosts, trying every pair would take too long.
constexpr std::size_t kMostFlowsToCompare = 1024;

/// Linux and current hardware fold the UDP source port from the two QP numbers, unless a flow label is set.
bool has_port_of_pair(const Flow& one, const Flow& other) {
  const std::uint16_t port =
      wire::source_port_for(default_flow_label(one.key.destination_qp, other.key.destination_qp));
  return one.source_port == port && other.source_port == port;
}

/// 2 for the port of that very pair, and 1 for any port that both use.
int port_likeness(const Flow& one, const Flow& other) {
  if (one.source_port == 0 || one.source_port != other.source_port) return 0;
  return has_port_of_pair(one, other) ? 2 : 1;
}

}  // namespace

bool Pairing::Sketch::is_near(wire::Psn psn) const {
  return extent > 0 && (psn + kPsnSlack).since(first) < extent + (2 * kPsnSlack);
}

void Pairing::note(Flow& flow, const Sighting& packet) {
  if (sketches_.size() <= flow.index) sketches_.resize(flow.index + 1);
  Sketch& sketch = sketches_[flow.index];
  if (!std::exchange(sketch.is_listed, true)) singles_[hosts_of(flow.key)].push_back(&flow);
  if (packet.opcode().is_response()) return note_response(flow, packet.psn());

  const bool is_read = packet.opcode().family() == wire::Family::kReadRequest;
  const std::uint32_t span = is_read ? wire::packets_for(packet.headers.reth.length, wire::kMinMtu) : 1;
  if (sketch.extent == 0) sketch.first = packet.psn();
  if (packet.psn().is_behind(sketch.first) && !sketch.has_sent(packet.psn())) {
    sketch.extent += sketch.first.since(packet.psn());
    sketch.first = packet.psn();
  }
  sketch.extent = std::min(std::max(sketch.extent, packet.psn().since(sketch.first) + span), wire::kMask24);
}

void Pairing::note_response(Flow& flow, wire::Psn psn) {
  Sketch& sketch = sketches_[flow.index];
  // Less and less often, or a flow whose requests are not in the capture would search on every packet.
  if (std::has_single_bit(++sketch.responses)) find_candidates(flow, psn);

  const Candidate* flawless = nullptr;
  std::size_t flawless_count = 0;
  for (Candidate& candidate : sketch.candidates) {
    ++(sketches_[candidate.flow->index].has_sent(psn) ? candidate.hits : candidate.misses);
    if (candidate.misses > 0 || candidate.flow->partner != nullptr) continue;
    flawless = &candidate;
    ++flawless_count;
  }
  const int likeness = flawless_count == 1 ? port_likeness(flow, *flawless->flow) : 0;
  if (likeness == 2 || (likeness == 1 && flawless->hits >= kConvincingHits))
    join_by_psns(flow, *flawless->flow, Evidence::kPsns);
}

std::vector<Flow*>& Pairing::singles(const FlowKey& hosts) {
  std::vector<Flow*>& flows = singles_[hosts];
  std::erase_if(flows, [](const Flow* flow) { return flow->partner != nullptr; });
  return flows;
}

void Pairing::find_candidates(Flow& flow, wire::Psn psn) {
  std::vector<Candidate>& candidates = sketches_[flow.index].candidates;
  for (Flow* other : singles(hosts_of(flow.key.reversed()))) {
    const int likeness = port_likeness(flow, *other);
    if (other == &flow || other->successor != nullptr ||
        (likeness == 0 && !sketches_[other->index].is_near(psn)))
      continue;
    const bool has_room = candidates.size() < (likeness == 2 ? 2 : 1) * kMostCandidates;
    if (!has_room || std::ranges::find(candidates, other, &Candidate::flow) != candidates.end()) continue;
    candidates.push_back({.flow = other});
    sketches_[other->index].suitors.push_back(&flow);
  }
}

void Pairing::decide(Flow& flow) {
  if (flow.index >= sketches_.size()) return;
  choose_among_candidates(flow);
  for (Flow* suitor : std::exchange(sketches_[flow.index].suitors, {})) {
    if (flow.partner == nullptr) choose_among_candidates(*suitor);
  }
}

void Pairing::choose_among_candidates(Flow& flow) {
  if (flow.partner != nullptr) return;
  const std::vector<Candidate>& candidates = sketches_[flow.index].candidates;
  const auto merit = [&](const Candidate& candidate) {
    // The port of that very pair outweighs PSNs that fit by chance, on a flow with another port.
    const int likeness = port_likeness(flow, *candidate.flow);
    return std::tuple{candidate.hits > 0 && likeness > 0, likeness == 2, candidate.hits > 0, likeness,
                      std::int64_t{candidate.hits} - candidate.misses};
  };

  const Candidate* best = nullptr;
  for (const Candidate& candidate : candidates) {
    const bool is_credible =
        candidate.hits > candidate.misses || port_likeness(flow, *candidate.flow) == 2 ||
        (candidates.size() == 1 && (candidate.hits > 0 || port_likeness(flow, *candidate.flow) > 0));
    if (is_credible && candidate.flow->partner == nullptr &&
        (best == nullptr || merit(candidate) > merit(*best)))
      best = &candidate;
  }
  if (best == nullptr) return;
  const bool has_rival = std::ranges::any_of(candidates, [&](const Candidate& other) {
    const bool is_open = other.flow->partner == nullptr || other.flow->evidence == Evidence::kGuess;
    return &other != best && is_open && merit(other) >= merit(*best);
  });
  join_by_psns(flow, *best->flow, has_rival ? Evidence::kGuess : Evidence::kPsns);
}

void Pairing::join_by_psns(Flow& flow, Flow& partner, Evidence evidence) {
  join(flow, partner, evidence);
  for (const Flow* each : {&flow, &partner}) sketches_[each->index] = {};
}

void Pairing::decide_the_rest() {
  for (auto& [hosts, flows] : singles_) singles(hosts);
  for (auto& [hosts, flows] : singles_) {
    const auto reverse = singles_.find(hosts.reversed());
    if (reverse == singles_.end() || flows.size() > kMostFlowsToCompare) continue;
    const std::vector<Flow*>& others = reverse->second;
    const std::size_t flows_in_one_connection = &flows == &others ? 2 : 1;
    const bool is_only_choice = flows.size() == flows_in_one_connection && others.size() == flows.size();

    for (Flow* flow : flows) {
      for (Flow* other : others) {
        if (other == flow || flow->partner != nullptr || other->partner != nullptr) continue;
        if (has_port_of_pair(*flow, *other)) {
          join(*flow, *other, Evidence::kQpNumbers);
        } else if (is_only_choice) {
          join(*flow, *other, Evidence::kOnlyChoice);
        }
      }
    }
  }
}

}  // namespace rocemu::analysis
