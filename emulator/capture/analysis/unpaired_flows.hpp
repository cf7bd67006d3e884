// The flows from one host to another that have no partner yet, indexed so that a response finds those that
// it may be for in a time that does not grow with their number.
#pragma once

#include <map>
#include <unordered_map>
#include <utility>

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class UnpairedFlows {
 public:
  struct Nearest {
    std::vector<Flow*> flows;
    /// No flow that is left out can have sent the PSN.
    bool is_complete = true;
  };

  /// Counts a flow, at its first packet.
  void count(const Flow& flow);
  /// Stops counting a flow whose key a later connection has taken over.
  void uncount(const Flow& flow);
  /// Whether so many flows have this UDP source port that it says nothing of their QP numbers.
  bool is_common(std::uint16_t port) const;

  /// Lists a flow under the PSN of its first request.
  void add(Flow& flow, wire::Psn first);
  void remove(const Flow& flow, wire::Psn first);
  /// One flow's requests have covered this many PSNs.
  void note_extent(std::uint32_t extent) { longest_extent_ = std::max(longest_extent_, extent); }

  /// A bounded number of the flows whose first PSNs are nearest to this one.
  Nearest nearest(wire::Psn psn) const { return nearest_in(all_, psn); }
  Nearest nearest(wire::Psn psn, std::uint16_t port) const;

 private:
  /// Ordered by the first PSN, and then by the flow's index.
  using Starts = std::map<std::pair<std::uint32_t, std::uint32_t>, Flow*>;

  struct Port {
    /// This count includes the flows that have been paired.
    std::uint32_t flows = 0;
    Starts starts;
  };

  Nearest nearest_in(const Starts& starts, wire::Psn psn) const;

  Starts all_;
  std::unordered_map<std::uint16_t, Port> ports_;
  std::uint32_t flows_ = 0;
  std::uint32_t longest_extent_ = 0;
};

}  // namespace rocemu::analysis
