// Finds the two directions of a connection whose set-up the capture lacks. A packet names only the QP that
// it goes to, so the evidence is that one flow's responses carry the PSNs of the other's requests.
#pragma once

#include <deque>
#include <unordered_map>

#include "emulator/analysis/flow.hpp"

namespace rocemu::analysis {

class Pairing {
 public:
  /// For each packet of a connected flow that has no partner. It joins flows once there is no doubt.
  void note(Flow& flow, const Sighting& packet);
  /// Joins the flow to the best that is on offer, if any is.
  void decide(Flow& flow);
  /// For flows that no response ties together.
  void decide_the_rest();

 private:
  struct Candidate {
    Flow* flow = nullptr;
    /// Responses to PSNs that it had and had not sent.
    std::uint32_t hits = 0;
    std::uint32_t misses = 0;
  };

  struct Sketch {
    bool is_listed = false;
    /// The PSNs of its requests. The last may be too high, as a read's are only known with the MTU.
    wire::Psn first;
    std::uint32_t extent = 0;
    std::uint64_t responses = 0;
    std::vector<Candidate> candidates;
    /// The flows that have this one among their candidates.
    std::vector<Flow*> suitors;

    bool has_sent(wire::Psn psn) const { return extent > 0 && psn.since(first) < extent; }
    bool is_near(wire::Psn psn) const;
  };

  void note_response(Flow& flow, wire::Psn psn);
  void find_candidates(Flow& flow, wire::Psn psn);
  void choose_among_candidates(Flow& flow);
  void join_by_psns(Flow& flow, Flow& partner, Evidence evidence);
  /// Those that still have no partner.
  std::vector<Flow*>& singles(const FlowKey& hosts);

  /// By the flows' indices.
  std::deque<Sketch> sketches_;
  std::unordered_map<FlowKey, std::vector<Flow*>, HashFlowKey> singles_;
};

}  // namespace rocemu::analysis
