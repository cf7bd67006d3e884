// Why a QP's packets get no answer. Permanent mistakes are looked for first, and loss is what remains.
#include "emulator/abi/names.hpp"
#include "emulator/core/diagnosis/verdicts.hpp"
#include "emulator/core/transport/routing.hpp"
#include "wire/congestion.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

using transport::Counter;
using MaybeVerdict = std::optional<Verdict>;

class SilenceJudge {
 public:
  SilenceJudge(const device::Device& device, const transport::QueuePair& pair, const Peer& peer,
               const Incident* peer_failure, Devices devices)
      : pair_{pair},
        qp_{pair.context()},
        own_device_{device},
        own_port_{device.port(qp_.path.port().number)},
        requester_{pair.requester().value_or(transport::RequesterView{})},
        has_served_{pair.responder().value_or(transport::ResponderView{}).msn > 0},
        peer_{peer},
        peer_failure_{peer_failure},
        devices_{devices} {}

  MaybeVerdict judge() const {
    const transport::Drop* at_peer = worst_drop(peer_.port, Direction::kToPeer);
    MaybeVerdict verdict = find_cause(at_peer);
    if (verdict && at_peer != nullptr && verdict->peer_reason.empty())
      verdict->peer_reason = fmt::format("{} has dropped {} from this QP under {}", peer_.device->name(),
                                         count_of(at_peer->packets, "packet"), at_peer->reason);
    return verdict;
  }

 private:
  enum class Direction : std::uint8_t { kToPeer, kFromPeer };

  /// Whether packets have ever passed both ways. Requests that came only once show that too, since a peer
  /// that had not got this QP's ACKs would have repeated them.
  bool has_worked() const {
    return requester_.acknowledged_packets > 0 ||
           (has_served_ && qp_.diagnostics.counters()[Counter::kDuplicateRequests] == 0);
  }
  std::pair<std::ptrdiff_t, Time> weight(const transport::Drop* drop) const {
    return drop != nullptr ? drop->weight_since(requester_.waiting_since) : std::pair{0L, Time::min()};
  }

  MaybeVerdict find_cause(const transport::Drop* at_peer) const {
    if (const MaybeVerdict found = check_links()) return found;
    if (const MaybeVerdict found = peer_.device != nullptr ? check_own_peer(at_peer) : std::nullopt)
      return found;
    if (peer_.device == nullptr) return judge_foreign_peer();
    if (const MaybeVerdict found = check_drops()) return found;
    if (const MaybeVerdict found = check_held_frames()) return found;
    return check_unread_frames();
  }

  // A peer that cannot be seen may be silent for a cause of its own, so what this port has done is given as
  // the cause only if it accounts for the whole silence.
  Verdict judge_foreign_peer() const {
    const MaybeVerdict dropped = check_drops();
    if (dropped && (dropped->cause != Cause::kLoss || drops_explain_silence())) return *dropped;
    if (const MaybeVerdict held = delay_explains_silence() ? check_held_frames() : std::nullopt) return *held;
    Verdict verdict = judge_silent_wire(pair_, own_port_, peer_, has_worked());
    for (const MaybeVerdict& aside : {dropped, check_unread_frames()}) {
      if (aside) verdict.explanation += "; meanwhile, " + aside->explanation;
    }
    return verdict;
  }

  /// True if the peer has shown that it is there, or if this port has dropped even the QP's last packet.
  bool drops_explain_silence() const {
    const std::optional<transport::PacketHistory::Entry>& reply = qp_.diagnostics.history().last_reply();
    const bool has_had_nak = reply && reply->time >= requester_.waiting_since &&
                             reply->syndrome.kind() != wire::SyndromeKind::kAck;
    if (has_had_nak || worst_drop(&own_port_, Direction::kFromPeer) != nullptr) return true;
    const transport::Drop* outbound = worst_drop(&own_port_, Direction::kToPeer);
    const std::vector<transport::PacketHistory::Entry> packets = qp_.diagnostics.history().oldest_first();
    const auto last =
        std::find_if(packets.rbegin(), packets.rend(), [](const auto& packet) { return packet.is_sent; });
    return outbound != nullptr && last != packets.rend() && outbound->last_time >= last->time &&
           outbound->headers.bth.psn == last->psn + (last->packets - 1);
  }

  /// Whether the delay of held frames covers the whole wait. The last attempt has already been held for one
  /// timeout, and a round trip is held twice.
  bool delay_explains_silence() const {
    constexpr Time kLeastDelay = std::chrono::milliseconds{10};
    const Time now = own_device_.now();
    const Time left = own_port_.holds_frames_until() - now;
    const Time waited = now - requester_.waiting_since;
    return left > kLeastDelay && 2 * (left + (waited / std::max(requester_.attempts, 1U))) >= waited;
  }

  MaybeVerdict check_drops() const {
    MaybeVerdict verdict;
    const transport::Drop* worst = nullptr;
    for (const auto& [device, port] :
         {std::pair{peer_.device, peer_.port}, std::pair{&own_device_, &own_port_}}) {
      for (const Direction direction : {Direction::kToPeer, Direction::kFromPeer}) {
        const transport::Drop* drop = worst_drop(port, direction);
        const MaybeVerdict found =
            weight(drop) > weight(worst) ? explain(*device, *port, *drop, direction) : std::nullopt;
        if (!found) continue;
        verdict = found;
        worst = drop;
      }
    }
    return verdict;
  }

  MaybeVerdict check_held_frames() const {
    if (!own_device_.has_rules() && !own_port_.has_finite_queue()) return std::nullopt;
    const std::size_t held =
        own_port_.held_frames() +
        (peer_.port != nullptr && peer_.port != &own_port_ ? peer_.port->held_frames() : 0);
    if (held == 0) return std::nullopt;
    return blame(
        Cause::kLoss,
        "a fault rule or the switch's queue is holding back {}, for longer than timeout and retry_cnt allow",
        count_of(held, "packet"));
  }

  MaybeVerdict check_unread_frames() const {
    for (const device::Port* port : {&own_port_, peer_.port}) {
      if (port == nullptr) continue;
      for (const auto& [reason, unread] : port->drops.unread()) {
        if (unread.last_time >= requester_.waiting_since) return judge_unread(*port, reason, unread.frames);
      }
    }
    return std::nullopt;
  }

  MaybeVerdict check_links() const {
    for (const device::Port* port : {&own_port_, peer_.port}) {
      if (port != nullptr && !port->is_up)
        return blame(Cause::kLinkDown, "port {} of {} is down", port->number, port->device_on_node());
    }
    if (!own_port_.has_address(qp_.path.route().source)) return judge_port_change(qp_);
    if (const MaybeVerdict found = check_link_mtu(pair_)) return found;
    if (transport::reachability(qp_.path.port(), peer_.address, qp_.path.route().source) !=
        wire::Reachability::kUnreachable)
      return std::nullopt;
    return blame(Cause::kNoNeighbour, "there is no route to {}, or its next hop does not answer",
                 peer_.address);
  }

  MaybeVerdict check_own_peer(const transport::Drop* at_peer) const {
    if (peer_.device->is_removed())
      return blame(Cause::kPeerGone, "{} has been removed", peer_.device->name());
    if (const MaybeVerdict found = has_worked() ? std::nullopt : check_for_better_peer()) return found;
    if (peer_.qp == nullptr) return check_missing_peer(at_peer);
    if (const MaybeVerdict found = check_state(*peer_.qp)) return found;
    return compare_attributes(*peer_.qp);
  }

  MaybeVerdict check_missing_peer(const transport::Drop* at_peer) const {
    if (peer_failure_ != nullptr)
      return check_failure(peer_failure_->status == describe(abi::WcStatus::kRetryExceeded),
                           peer_failure_->verdict.explanation);
    // If no packet has found the peer missing, then it went only after whatever has stalled this QP.
    if ((at_peer == nullptr || at_peer->reason != Counter::kDropUnknownQp) && check_drops())
      return std::nullopt;
    const std::optional<wire::Qpn> its_peer = peer_.device->destroyed_qps().peer_of(peer_.qpn);
    if (has_worked() || its_peer == qp_.qpn || its_peer == wire::Qpn{})
      return blame(Cause::kPeerGone, "{} has been destroyed, or its program has exited", peer_.name());
    if (its_peer)
      return blame(Cause::kWrongQpNumber, "{} is gone, and had the dest_qp_num {}", peer_.name(), *its_peer);
    return blame(Cause::kWrongQpNumber, "{} has no QP {}: dest_qp_num is wrong, or that QP is long gone",
                 peer_.device->name(), peer_.qpn);
  }

  /// A QP that names this one as its peer is most likely the one that was meant.
  MaybeVerdict check_for_better_peer() const {
    constexpr std::size_t kMostToSearch = 4096;
    if (peer_.qp != nullptr && is_connected_to(*peer_.qp, qp_)) return std::nullopt;
    for (const device::Device* device : devices_) {
      std::size_t searched = 0;
      for (auto next = device->qps().begin(); next != device->qps().end() && searched < kMostToSearch;
           ++next, ++searched) {
        const transport::QpContext& other = next->second->context();
        if (!is_connected_to(other, qp_)) continue;
        if (other.qpn == peer_.qpn)
          return blame(Cause::kWrongGid, "grh.dgid is {}, but QP {} is at {}, on {}", peer_.address,
                       other.qpn, other.path.route().source, device->name());
        return blame(Cause::kWrongQpNumber,
                     "dest_qp_num is {}, but it is QP {} on {} that is connected to this one", peer_.qpn,
                     other.qpn, device->name());
      }
    }
    return std::nullopt;
  }

  MaybeVerdict check_state(const transport::QpContext& other) const {
    if (other.attributes.state < abi::QpState::kReadyToReceive) {
      if (has_worked()) return blame(Cause::kPeerGone, "{} has been reset", peer_.name());
      return blame(Cause::kPeerNotReady, "{} is in {}, and takes no packets until it is in RTR", peer_.name(),
                   other.attributes.state);
    }
    if (!other.state.is_in_error()) return std::nullopt;
    if (other.diagnostics.failure().reason.empty() && other.events.has_departed())
      return blame(Cause::kPeerGone, "the program of {} has exited", peer_.name());
    if (other.diagnostics.failure().reason.empty())
      return blame(Cause::kPeerGone, "its program has moved {} to the error state", peer_.name());
    return check_failure(
        other.diagnostics.failure().status == abi::WcStatus::kRetryExceeded,
        peer_failure_ != nullptr ? peer_failure_->verdict.explanation : other.diagnostics.failure().reason);
  }

  MaybeVerdict check_failure(bool ran_out_of_retries, const std::string& reason) const {
    // Two ends that cannot reach each other fail one after the other, for the same cause.
    if (ran_out_of_retries) return std::nullopt;
    Verdict verdict = blame(Cause::kPeerFailed, "{} has failed, and answers no more", peer_.name());
    verdict.peer_reason = reason;
    return verdict;
  }

  MaybeVerdict compare_attributes(const transport::QpContext& other) const {
    if (other.path.service() != qp_.path.service())
      return blame(Cause::kWrongQpNumber, "{} is of the type {}", peer_.name(), other.type);
    if (const wire::Qpn its_peer{other.attributes.remote_qpn}; its_peer != qp_.qpn)
      return blame(Cause::kWrongQpNumber, "{} has the dest_qp_num {}, and so does not answer to this QP",
                   peer_.name(), its_peer);
    if (other.path.route().destination != qp_.path.route().source ||
        other.path.route().source != qp_.path.route().destination) {
      return blame(Cause::kWrongGid,
                   "this QP sends from {} to {}, but {} expects packets from {} to {}: check grh.dgid and "
                   "grh.sgid_index at both ends",
                   qp_.path.route().source, qp_.path.route().destination, peer_.name(),
                   other.path.route().destination, other.path.route().source);
    }
    if (!wire::pkeys_match(qp_.path.pkey(), other.path.pkey()))
      return blame(Cause::kPkeyMismatch,
                   "this QP has the P_Key {:#06x} and {} has {:#06x}: they must be in one partition, and not "
                   "both be limited members",
                   qp_.path.pkey(), peer_.name(), other.path.pkey());
    const wire::Psn first{qp_.attributes.send_psn};
    if (const wire::Psn wanted{other.attributes.receive_psn}; wanted != first)
      return blame(Cause::kPsnMismatch, "this QP's sq_psn is {}, but the rq_psn of {} is {}", first,
                   peer_.name(), wanted);
    return std::nullopt;
  }

  /// The most frequent drop since the QP last made progress. Drops that only follow from a loss are left out.
  const transport::Drop* worst_drop(const device::Port* port, Direction direction) const {
    if (port == nullptr) return nullptr;
    const transport::Drop* worst = nullptr;
    const auto consider = [&](const transport::Drop& drop) {
      const wire::Opcode opcode = drop.headers.bth.opcode;
      const bool is_consequence =
          drop.reason == Counter::kDropStaleResponse || drop.reason == Counter::kDropOutOfSequenceResponse;
      if (!is_consequence && opcode != wire::kCnp && drop.last_time >= requester_.waiting_since &&
          weight(&drop) > weight(worst))
        worst = &drop;
    };
    if (direction == Direction::kToPeer) {
      port->drops.for_each(qp_.path.route().source, peer_.address, peer_.qpn, consider);
    } else {
      port->drops.for_each(peer_.address, qp_.path.route().source, qp_.qpn, consider);
    }
    return worst;
  }

  MaybeVerdict explain(const device::Device& device, const device::Port& port, const transport::Drop& drop,
                       Direction direction) const {
    // A request that came to this QP too early says nothing about why its own get no answer, and a peer in
    // ERR has been judged by its failure.
    const bool is_beside_the_point = drop.reason == Counter::kDropQpState &&
                                     (direction == Direction::kFromPeer ||
                                      static_cast<abi::QpState>(drop.own_value) == abi::QpState::kError);
    if (is_beside_the_point || drop.reason == Counter::kDropUnknownQp) return std::nullopt;
    MaybeVerdict verdict = judge_drop(device, port, drop,
                                      fmt::format("{} {} this QP", count_of(drop.packets, "packet"),
                                                  direction == Direction::kFromPeer ? "to" : "from"));
    // The link has never taken a packet so large from this QP.
    if (verdict && drop.reason == Counter::kDropUnsent &&
        drop.payload_size > std::max(requester_.largest_delivered, wire::kMinMtu))
      verdict->cause = Cause::kMtuMismatch;
    return verdict;
  }

  const transport::QueuePair& pair_;
  const transport::QpContext& qp_;
  const device::Device& own_device_;
  const device::Port& own_port_;
  transport::RequesterView requester_;
  bool has_served_;
  const Peer& peer_;
  const Incident* peer_failure_;
  Devices devices_;
};

}  // namespace

std::optional<Verdict> judge_silence(const device::Device& device, const transport::QueuePair& pair,
                                     const Peer& peer, const Incident* peer_failure, Devices devices) {
  return SilenceJudge{device, pair, peer, peer_failure, devices}.judge();
}

}  // namespace rocemu::diagnosis
