// Gives each packet an identity that is the same on every run, so that one seed harms the same packets.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>
#include <utility>

#include "emulator/fabric/rule.hpp"
#include "wire/packet.hpp"

namespace rocemu::fabric {

/// QP numbers, first PSNs and timing all differ between runs. So a packet is identified by its two addresses,
/// by the order in which its QPs were created, by the distance of its PSN from the first of its flow, and by
/// how often that PSN has been sent before.
class FlowTable {
 public:
  /// The table forgets all flows when it reaches this size.
  static constexpr std::size_t kMostFlows = 1 << 19;

  struct Identity {
    /// The same for all packets that go one way between two QPs.
    std::uint64_t flow = 0;
    std::uint64_t packet = 0;
  };

  /// Call this once each time that a packet passes. A QP that is reused with another `first_psn` starts a new
  /// flow.
  Identity identify(const wire::Packet& packet, const Endpoint& from, const Endpoint& to,
                    wire::Psn first_psn);

 private:
  /// Counts the transmissions of each PSN, among a flow's requests or among its responses.
  struct History {
    std::uint64_t attempt_at(std::int64_t position);

    std::int64_t highest = -1;
    std::map<std::int64_t, std::uint32_t> repeats{};
    /// Rises whenever `repeats` is cleared. Otherwise an attempt would repeat, and could be dropped for ever.
    std::uint32_t generation = 0;
  };
  struct Flow {
    std::uint64_t hash = 0;
    wire::Psn origin{};
    std::array<History, 2> histories{};
  };
  using Hosts = std::pair<wire::IpAddress, wire::IpAddress>;

  std::map<std::tuple<Hosts, wire::Qpn, wire::Qpn, std::uint32_t>, Flow> flows_;
  /// How many flows have had each hash of two addresses and two ranks. Flows share a hash if a QP is reused,
  /// or is outside this daemon.
  std::map<std::uint64_t, std::uint64_t> flow_counts_;
  /// Rises whenever `flows_` is cleared, for the same reason as `History::generation`.
  std::uint64_t generation_ = 0;
};

}  // namespace rocemu::fabric
