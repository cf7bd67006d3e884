// The rules of one daemon, and what they decide for a packet.
#pragma once

#include <functional>
#include <list>
#include <span>

#include "emulator/fabric/bottleneck.hpp"
#include "emulator/fabric/flow_table.hpp"

namespace rocemu::fabric {

/// A packet at one of our ports.
struct Passage {
  const wire::Packet& packet;
  std::size_t frame_size = 0;
  Direction direction{};
  /// That port, with the QP there.
  Station here;
  /// The QP at the other end, if it is known.
  wire::Qpn remote_qpn{};
  /// The `sq_psn` or `rq_psn` that the QP here was given for this flow.
  wire::Psn first_psn{};
};

struct Fate {
  enum class Loss : std::uint8_t { kNone, kDropped, kQueueFull };

  /// The same for the packets that go one way between two QPs.
  std::uint64_t flow = 0;
  Loss loss = Loss::kNone;
  /// When it goes on.
  Time due{};
  unsigned copies = 1;
  bool is_reordered = false;
  bool is_marked = false;
  /// A random number, which chooses the bit to flip.
  std::optional<std::uint64_t> corruption{};
};

class RuleSet {
 public:
  static constexpr std::size_t kMostRules = 256;

  struct Entry {
    std::uint32_t id = 0;
    Rule rule;
    /// Packets that its selectors fitted, those that it acted on, and those that its queue had no room for.
    std::uint64_t matches = 0;
    std::uint64_t hits = 0;
    std::uint64_t overflows = 0;
    /// Of each burst that has not ended. Those that chance starts are by flow, and any other is under zero.
    std::map<std::uint64_t, std::uint64_t> left_in_burst{};
    std::uint64_t salt = 0;
    /// For a rate, one at each port in each direction.
    std::map<std::tuple<std::string, std::uint8_t, Direction>, Bottleneck> bottlenecks{};
  };

  /// `locate` gives the station with an address, whose device is empty unless it is ours.
  RuleSet(std::uint64_t seed, std::function<Station(const wire::IpAddress&)> locate)
      : seed_{seed}, locate_{std::move(locate)} {}

  std::uint64_t seed() const { return seed_; }
  const std::list<Entry>& entries() const { return entries_; }
  bool is_empty() const { return entries_.empty(); }
  /// Returns the first one's id. Throws `std::invalid_argument` if there would be too many, and then adds
  /// none.
  std::uint32_t add(std::span<const Rule> rules);
  /// False if there is no such rule.
  bool remove(std::uint32_t id);
  void clear();

  /// For every QP, also while there is no rule.
  void note_new_qp(const std::string& device, wire::Qpn qpn);

  Fate judge(const Passage& passage, Time now);
  /// For a request that its responder is about to execute.
  std::optional<Action> judge_request(const Passage& passage);

 private:
  /// A device numbers its QPs in a circle.
  struct Numbering {
    wire::Qpn newest{};
    /// The newest when the first of the present rules was added. Ranks count from it, so that what the daemon
    /// did before changes nothing.
    wire::Qpn origin{};
  };

  Station ranked(Station station) const;
  Station other_end(const Passage& passage) const;

  std::uint64_t seed_;
  std::function<Station(const wire::IpAddress&)> locate_;
  std::list<Entry> entries_;
  std::uint32_t last_id_ = 0;
  std::map<std::string, Numbering> numberings_;
  /// A packet can pass each of these once on its way.
  Flows leaving_;
  Flows arriving_;
  Flows executed_;
};

}  // namespace rocemu::fabric
