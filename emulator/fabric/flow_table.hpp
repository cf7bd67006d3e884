// Gives each packet a name that is the same on every run, so that chance can be.
#pragma once

#include <map>
#include <tuple>

#include "emulator/fabric/rule.hpp"

namespace rocemu::fabric {

/// QP numbers, first PSNs and timing all differ between runs. So a packet is known by its two hosts, by the
/// order in which its QPs were created, by how far its PSN is from its flow's first, and by how often it has
/// come before.
class Flows {
 public:
  /// Beyond this, all are forgotten.
  static constexpr std::size_t kMostFlows = 1 << 19;

  struct Identity {
    /// The same for all packets that go one way between two QPs.
    std::uint64_t flow = 0;
    std::uint64_t packet = 0;
  };

  /// Once for each time that a packet passes. A QP that is used again with another `first_psn` starts a new
  /// flow.
  Identity identify(const wire::Packet& packet, const Station& from, const Station& to, wire::Psn first_psn);

 private:
  /// The requests of a flow, or the responses to them.
  struct Trail {
    std::uint64_t attempt_at(std::int64_t position);

    std::int64_t highest = -1;
    std::map<std::int64_t, std::uint32_t> repeats{};
    /// Goes up whenever those are forgotten, so that no packet meets the same fate for ever.
    std::uint32_t generation = 0;
  };
  struct Flow {
    std::uint64_t hash = 0;
    wire::Psn origin{};
    std::array<Trail, 2> trails{};
  };
  using Hosts = std::pair<wire::IpAddress, wire::IpAddress>;

  std::map<std::tuple<Hosts, wire::Qpn, wire::Qpn, std::uint32_t>, Flow> flows_;
  /// By the hash of two hosts and two ranks. Several flows share one if a QP is not ours, or is used again.
  std::map<std::uint64_t, std::uint64_t> flow_counts_;
  /// The same, for when all flows are forgotten.
  std::uint64_t generation_ = 0;
};

}  // namespace rocemu::fabric
