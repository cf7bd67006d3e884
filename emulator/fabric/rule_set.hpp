// The fault rules of one daemon, and what they decide for each packet, WQE and call.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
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

#include "emulator/core/transport/rejection.hpp"
#include "emulator/fabric/bottleneck.hpp"
#include "emulator/fabric/flow_table.hpp"
#include "emulator/fabric/impairment.hpp"
#include "emulator/fabric/rule.hpp"

namespace rocemu::fabric {

/// A packet that leaves or reaches a port of this daemon.
struct PacketAtPort {
  const wire::Packet& packet;
  Direction direction{};
  /// The port, with the local QP.
  Endpoint here;
  /// The QP at the other end, if it is known.
  wire::Qpn remote_qpn{};
  /// The `sq_psn` or `rq_psn` that the local QP was given for this flow.
  wire::Psn first_psn{};
};

/// A frame of a raw packet QP that leaves or reaches a port of this daemon.
struct RawFrameAtPort {
  Direction direction{};
  /// The port, with the QP that has sent the frame or will get it. The addresses are zero unless it is IP.
  Endpoint here;
  wire::IpAddress remote_address;
  /// Whatever its addresses say, a frame on the switch comes from a port of this daemon.
  bool is_on_switch = false;
};

/// Devices on several threads may judge packets at once, under `lock`. Everything else that changes or reads
/// an entry must happen while no device takes a turn.
class RuleSet {
 public:
  static constexpr std::size_t kMostRules = 256;

  struct Entry {
    /// False once `nth` and `burst` have had all their hits.
    bool can_hit_again() const {
      return rule.probability || (!rule.nth && !rule.burst) || hits < rule.burst.value_or(1);
    }

    std::uint32_t id = 0;
    FaultRule rule;
    /// How many the selectors matched, the rule acted on, and its queue had no room for.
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

  /// What holds for all the packets of one flow as they pass one port. It is valid until the lock is
  /// released, or the next is asked for.
  struct FlowAtPort {
    Direction direction{};
    Endpoint here;
    FlowTable::Flow* flow = nullptr;
    /// The rules that may hit its packets here.
    boost::container::small_vector<Entry*, 4> rules{};
  };

  /// `locate` finds the port that has an address. It leaves `device` empty for a host outside this daemon.
  RuleSet(std::uint64_t seed, std::function<Endpoint(const wire::IpAddress&)> locate)
      : seed_{seed}, locate_{std::move(locate)} {}

  std::uint64_t seed() const { return seed_; }
  const std::list<Entry>& entries() const { return entries_; }
  bool has_packet_rules() const { return has_packet_rules_; }
  bool has_wqe_rules() const { return has_wqe_rules_; }
  /// Whether `judge_request` may return a NAK.
  bool forces_naks() const { return forces_naks_; }
  /// Returns the id of the first new rule. Throws `std::invalid_argument` if there would be too many, and
  /// then adds none.
  std::uint32_t add(std::span<const FaultRule> rules);
  /// Returns false if there is no such rule.
  bool remove(std::uint32_t id);
  void clear();
  /// Makes the rules that select the device `from` select `to` instead.
  void rename_device(const std::string& from, const std::string& to);

  /// Must be called for every new QP, even while there is no rule.
  void note_new_qp(const std::string& device, wire::Qpn qpn);

  /// One lock covers a whole burst of packets.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock{mutex_}; }
  FlowAtPort flow_of(const PacketAtPort& at);
  static Impairment judge(const FlowAtPort& at, const wire::Packet& packet, std::size_t frame_size, Time now);
  Impairment judge(const RawFrameAtPort& at, std::size_t frame_size, Time now);
  /// Returns the NAK, if any, that the rules force for a request which its responder is about to execute.
  std::optional<transport::RejectionCause> judge_request(const PacketAtPort& at);
  /// See `WqeFaults::forced_status`.
  std::optional<abi::WcStatus> judge_wqe(const transport::TakenWqe& wqe);
  /// Returns the rule that fails the call, or null.
  const Entry* judge_call(const abi::JudgeCall& call, std::string_view device);

 private:
  /// A device hands out QP numbers in a circle, so the distance from `origin` gives the order of creation.
  struct Numbering {
    wire::Qpn newest{};
    /// The newest QP when the first of the present rules was added. Ranks count from it, so that whatever the
    /// daemon did earlier does not change which packets are hit.
    wire::Qpn origin{};
  };

  /// The NAK that a responder in this daemon is to give the first packet of a WQE that a `status` rule has
  /// hit.
  struct PlannedNak {
    wire::IpAddress address;
    wire::Qpn qpn;
    wire::Psn psn;
    transport::RejectionCause cause;
  };

  void summarise_rules();
  Endpoint ranked(Endpoint endpoint) const;
  Endpoint other_end(const PacketAtPort& at) const;
  /// Lists the rules that may hit the flow's frames at its port. `had_try` says whether a rule has already
  /// judged them at their sender.
  template <typename HadTry>
  void select_rules(FlowAtPort& at, const Endpoint& there, HadTry had_try);

  std::uint64_t seed_;
  std::function<Endpoint(const wire::IpAddress&)> locate_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  bool has_packet_rules_ = false;
  bool has_wqe_rules_ = false;
  bool forces_naks_ = false;
  std::deque<PlannedNak> planned_naks_;
  std::uint32_t last_id_ = 0;
  std::map<std::string, Numbering, std::less<>> numberings_;
  /// A packet can pass each of these three points once, so each point counts attempts by itself.
  FlowTable leaving_;
  FlowTable arriving_;
  FlowTable executed_;
};

}  // namespace rocemu::fabric
