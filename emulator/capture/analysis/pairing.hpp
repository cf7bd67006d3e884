// Finds the two directions of a connection whose set-up the capture lacks. A packet names only the QP that
// it goes to, so the evidence is that one flow's responses carry the PSNs of the other's requests, and that
// the two have the same UDP source port.
//
// While the capture is being judged, flows are joined only if no other fits as well. Guesses are made at the
// end, when nobody can be blamed for them any more.
#pragma once

#include <deque>

#include "emulator/capture/analysis/unpaired_flows.hpp"

namespace rocemu::analysis {

class Pairing {
 public:
  /// For each packet of a connected flow that has no partner. It joins flows once there is no doubt.
  void note(Flow& flow, const CapturedPacket& packet);
  /// Joins the flow to the best that is on offer, unless another is as good.
  void decide(Flow& flow);
  /// A later connection has taken over the flow's key.
  void retire(const Flow& flow);
  /// For flows that no response ties together, or ties to several.
  void decide_the_rest();

  /// How often one flow has been held against another.
  std::uint64_t comparisons() const { return comparisons_; }

 private:
  enum class PortMatch : std::uint8_t {
    kNone,
    kSame,
    /// It is the port that the two QP numbers give.
    kFolded,
  };

  /// A flow whose requests the responses of another may be for.
  struct Candidate {
    Flow* flow = nullptr;
    /// Responses to PSNs that it had and had not sent.
    std::uint32_t hits = 0;
    std::uint32_t misses = 0;
    /// It explains every response, and the MSN of the first shows that the capture has its start.
    bool is_flawless = false;
  };

  /// What is known of the flows from one host to another.
  struct HostPair {
    UnpairedFlows unpaired;
    /// Flows with responses, and those of them that found requests with their own UDP port.
    std::uint32_t responders = 0;
    std::uint32_t responders_with_same_port = 0;
    /// Some responses were for requests that the capture lacks, so a flow's partner may not be on offer.
    bool lacks_requests = false;
  };

  struct Sketch {
    /// Null until it has a packet.
    Flow* flow = nullptr;
    HostPair* outward = nullptr;
    HostPair* inward = nullptr;
    /// The PSN under which `outward` lists it.
    std::optional<wire::Psn> listed_at;

    /// The PSNs of its requests. The last may be too high, as a read's are only known with the MTU.
    wire::Psn first;
    std::uint32_t extent = 0;
    std::uint64_t messages = 0;
    /// The flows that have this one among their candidates.
    std::vector<Flow*> responders;
    /// How many flows have had a response to one of its PSNs.
    std::uint32_t claimants = 0;

    std::uint64_t responses = 0;
    wire::Psn last_response;
    std::vector<Candidate> candidates;
    /// Flows that fit as well as its candidates were left out, for their number. It holds up to this match.
    std::optional<PortMatch> crowded_up_to;

    bool has_sent(wire::Psn psn) const { return extent > 0 && psn.since(first) < extent; }
    bool is_near(wire::Psn psn) const;
  };

  struct Choice {
    /// Null if none is credible.
    const Candidate* best = nullptr;
    bool has_rival = false;
  };

  Sketch& sketch_of(Flow& flow);
  static void note_request(Sketch& sketch, const CapturedPacket& request);
  void note_response(Sketch& sketch, const CapturedPacket& response);
  void join_if_beyond_doubt(Sketch& sketch);
  bool find_by_folded_port(Sketch& sketch);
  void find_candidates(Sketch& sketch);
  void add_candidate(Sketch& sketch, Flow& flow);
  static PortMatch match_ports(const Sketch& sketch, const Flow& other);
  static bool is_singled_out_by_port(const Sketch& sketch, const Flow& other);
  bool may_fit_by_chance(const Sketch& sketch, const Candidate& candidate) const;
  Choice choose(const Sketch& sketch);
  /// False if the flow's responses fit several others.
  bool join_unless_rivalled(Sketch& sketch);
  void guess(Sketch& sketch);
  void join_by_qp_numbers(const std::vector<Flow*>& flows, const std::vector<Flow*>& others);
  void join_and_unlist(Flow& flow, Flow& partner, Evidence evidence);
  static void unlist(Sketch& sketch);

  /// By the flows' indices.
  std::deque<Sketch> sketches_;
  std::unordered_map<FlowKey, HostPair, HashFlowKey> host_pairs_;
  std::uint64_t comparisons_ = 0;
};

}  // namespace rocemu::analysis
