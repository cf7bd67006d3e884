// The fault rules of one daemon, and what they decide for each packet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "emulator/fabric/bottleneck.hpp"
#include "emulator/fabric/flow_table.hpp"
#include "emulator/fabric/impairment.hpp"
#include "emulator/fabric/rule.hpp"

namespace rocemu::fabric {

/// A packet that leaves or reaches a port of this daemon.
struct PacketAtPort {
  const wire::Packet& packet;
  std::size_t frame_size = 0;
  Direction direction{};
  /// The port, with the local QP.
  Endpoint here;
  /// The QP at the other end, if it is known.
  wire::Qpn remote_qpn{};
  /// The `sq_psn` or `rq_psn` that the local QP was given for this flow.
  wire::Psn first_psn{};
};

/// Devices on several threads may judge packets at once, under `lock`. Everything else that changes or reads
/// an entry must happen while no device takes a turn.
class RuleSet {
 public:
  static constexpr std::size_t kMostRules = 256;

  struct Entry {
    std::uint32_t id = 0;
    FaultRule rule;
    /// Packets that the selectors matched, that the rule acted on, and that its queue had no room for.
    std::uint64_t matches = 0;
    std::uint64_t hits = 0;
    std::uint64_t overflows = 0;
    /// The hits that remain of each unfinished burst. The key is the flow if the rule has a probability, and
    /// otherwise zero.
    std::map<std::uint64_t, std::uint64_t> left_in_burst{};
    std::uint64_t salt = 0;
    /// A `rate` rule has one link for each port and direction.
    std::map<std::tuple<std::string_view, std::uint8_t, Direction>, Bottleneck> bottlenecks{};
  };

  /// `locate` finds the port that has an address. It leaves `device` empty for a host outside this daemon.
  RuleSet(std::uint64_t seed, std::function<Endpoint(const wire::IpAddress&)> locate)
      : seed_{seed}, locate_{std::move(locate)} {}

  std::uint64_t seed() const { return seed_; }
  const std::list<Entry>& entries() const { return entries_; }
  bool is_empty() const { return entries_.empty(); }
  bool forces_naks() const;
  /// Returns the id of the first new rule. Throws `std::invalid_argument` if there would be too many, and
  /// then adds none.
  std::uint32_t add(std::span<const FaultRule> rules);
  /// Returns false if there is no such rule.
  bool remove(std::uint32_t id);
  void clear();

  /// Must be called for every new QP, even while there is no rule.
  void note_new_qp(const std::string& device, wire::Qpn qpn);

  /// One lock covers a whole burst of packets.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock{mutex_}; }
  Impairment judge(const PacketAtPort& at, Time now);
  /// Returns the NAK, if any, that the rules force for a request which its responder is about to execute.
  std::optional<Action> judge_request(const PacketAtPort& at);

 private:
  /// A device hands out QP numbers in a circle, so the distance from `origin` gives the order of creation.
  struct Numbering {
    wire::Qpn newest{};
    /// The newest QP when the first of the present rules was added. Ranks count from it, so that whatever the
    /// daemon did earlier does not change which packets are hit.
    wire::Qpn origin{};
  };

  Endpoint ranked(Endpoint endpoint) const;
  Endpoint other_end(const PacketAtPort& at) const;

  std::uint64_t seed_;
  std::function<Endpoint(const wire::IpAddress&)> locate_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::uint32_t last_id_ = 0;
  std::map<std::string, Numbering, std::less<>> numberings_;
  /// A packet can pass each of these three points once, so each point counts attempts by itself.
  FlowTable leaving_;
  FlowTable arriving_;
  FlowTable executed_;
};

}  // namespace rocemu::fabric
