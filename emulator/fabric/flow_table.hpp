// Gives each packet an identity that is the same on every run, so that one seed harms the same packets.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>
#include <unordered_map>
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

  /// The requests of one connection, or its responses.
  class Flow {
   public:
    std::uint64_t hash() const { return hash_; }
    /// Call this once each time that a packet passes.
    void note(wire::Psn psn);
    /// The same for a raw frame, which has no PSN and is never sent again.
    void note_next() {
      position_ = ++highest_;
      attempt_ = 0;
    }
    /// That of the packet that was noted last.
    Identity identity() const;

   private:
    friend class FlowTable;

    std::uint64_t hash_ = 0;
    /// The PSN of the connection's first packet. Positions count from it.
    wire::Psn origin_{};
    std::int64_t highest_ = -1;
    std::int64_t position_ = 0;
    std::uint64_t attempt_ = 0;
    /// How often each position has passed again.
    std::unordered_map<std::int64_t, std::uint32_t> repeats_;
    /// Rises whenever `repeats_` is cleared. Otherwise an attempt would repeat, and could be dropped for
    /// ever.
    std::uint32_t generation_ = 0;
  };

  /// The result is valid until the next call. A QP that is reused with another `first_psn` starts new flows.
  Flow& flow_of(const wire::Packet& packet, const Endpoint& from, const Endpoint& to, wire::Psn first_psn);

 private:
  using Hosts = std::pair<wire::IpAddress, wire::IpAddress>;

  std::map<std::tuple<Hosts, wire::Qpn, wire::Qpn, std::uint32_t>, std::array<Flow, 2>> flows_;
  /// How many flows have had each hash of two addresses and two ranks. Flows share a hash if a QP is reused,
  /// or is outside this daemon.
  std::map<std::uint64_t, std::uint64_t> flow_counts_;
  /// Rises whenever `flows_` is cleared, for the same reason as `Flow::generation_`.
  std::uint64_t generation_ = 0;
};

}  // namespace rocemu::fabric
