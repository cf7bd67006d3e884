// Finds the two directions of a connection whose CM handshake the capture lacks. A packet names only the QP
// that it goes to. So the evidence is that one flow's responses carry the PSNs of the other's requests, and
// that the two have the same UDP source port.
//
// While packets are being checked, two flows are joined only if no other fits as well. Guesses are made at
// the end, when a wrong one can no longer cause a false finding.
#pragma once

#include <deque>

#include "emulator/capture/analysis/unpaired_flows.hpp"

namespace rocemu::analysis {

class Pairing {
 public:
  /// Takes each packet of a connected flow that has no partner, and joins flows once there is no doubt.
  void note(Flow& flow, const CapturedPacket& packet);
  /// Joins the flow to its best candidate, unless another is as good.
  void decide(Flow& flow);
  /// A later connection has taken over the flow's key.
  void retire(const Flow& flow);
  /// At the end of the capture, pairs the flows whose responses fit no flow, or several.
  void decide_the_rest();

  /// How often two flows have been compared.
  std::uint64_t comparisons() const { return comparisons_; }

 private:
  enum class PortMatch : std::uint8_t {
    kNone,
    kSame,
    /// Both have the port that Linux derives from their two QP numbers.
    kFolded,
  };

  /// A flow whose requests the responses of another may be for.
  struct Candidate {
    Flow* flow = nullptr;
    /// The numbers of responses to PSNs that the candidate had sent, and had not.
    std::uint32_t hits = 0;
    std::uint32_t misses = 0;
    /// The candidate explains every response, and the first MSN shows that the capture has its start.
    bool is_flawless = false;
  };

  /// What is known of the flows from one host to another.
  struct HostPair {
    UnpairedFlows unpaired;
    /// The number of flows with responses, and of those among them that found requests with their own UDP
    /// port.
    std::uint32_t responders = 0;
    std::uint32_t responders_with_same_port = 0;
    /// Some responses were for requests that the capture lacks, so a flow's partner may not be a candidate.
    bool lacks_requests = false;
  };

  struct FlowSummary {
    /// Null until the flow has a packet.
    Flow* flow = nullptr;
    HostPair* outward = nullptr;
    HostPair* inward = nullptr;
    /// The PSN under which `outward` lists it.
    std::optional<wire::Psn> listed_at;

    /// The range of the flow's request PSNs. It may be too long, as a read's PSNs are only known with the
    /// MTU.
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
    /// The list of candidates was cut short. Flows that were left out may match by port up to this degree.
    std::optional<PortMatch> truncated_up_to;

    bool has_sent(wire::Psn psn) const { return extent > 0 && psn.since(first) < extent; }
    bool is_near(wire::Psn psn) const;
  };

  struct Choice {
    /// Null if none is credible.
    const Candidate* best = nullptr;
    bool is_ambiguous = false;
  };

  FlowSummary& summary_of(Flow& flow);
  static void note_request(FlowSummary& summary, const CapturedPacket& request);
  void note_response(FlowSummary& summary, const CapturedPacket& response);
  void join_if_beyond_doubt(FlowSummary& summary);
  bool find_by_folded_port(FlowSummary& summary);
  void find_candidates(FlowSummary& summary);
  void add_candidate(FlowSummary& summary, Flow& flow);
  static PortMatch match_ports(const FlowSummary& summary, const Flow& other);
  static bool is_singled_out_by_port(const FlowSummary& summary, const Flow& other);
  bool may_fit_by_chance(const FlowSummary& summary, const Candidate& candidate) const;
  Choice choose(const FlowSummary& summary);
  /// False if the flow's responses fit several others.
  bool join_unless_ambiguous(FlowSummary& summary);
  void guess(FlowSummary& summary);
  void join_by_qp_numbers(const std::vector<Flow*>& flows, const std::vector<Flow*>& others);
  void join_and_unlist(Flow& flow, Flow& partner, PairingEvidence evidence);
  static void unlist(FlowSummary& summary);

  /// Indexed by `Flow::index`.
  std::deque<FlowSummary> summaries_;
  std::unordered_map<FlowKey, HostPair, HashFlowKey> host_pairs_;
  std::uint64_t comparisons_ = 0;
};

}  // namespace rocemu::analysis
