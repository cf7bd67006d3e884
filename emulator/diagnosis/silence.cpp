// Why a QP's packets get no answer. What is wrong for good is looked for first, and loss is what remains.
#include "emulator/abi/names.hpp"
#include "emulator/diagnosis/peer.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

using transport::Counter;
using Finding = std::optional<Verdict>;

template <typename... Arguments>
Verdict blame(Cause cause, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  return {cause, fmt::format(text, std::forward<Arguments>(arguments)...)};
}

class Silence {
 public:
  Silence(const transport::QueuePair& pair, const Peer& peer, const Incident* peer_failure, Devices devices)
      : qp_{pair.context()},
        requester_{pair.requester().value_or(transport::RequesterView{})},
        has_served_{pair.responder().value_or(transport::ResponderView{}).msn > 0},
        peer_{peer},
        peer_failure_{peer_failure},
        devices_{devices} {}

  Verdict judge() const {
    const transport::Drop* at_peer =
        peer_.port != nullptr ? worst_drop(*peer_.port, qp_.route.source, peer_.qpn) : nullptr;
    Verdict verdict = find_cause(at_peer);
    if (at_peer != nullptr && verdict.peer_reason.empty())
      verdict.peer_reason = fmt::format("{} has dropped {} from this QP under {}", peer_.device->name(),
                                        packets(*at_peer), at_peer->reason);
    return verdict;
  }

 private:
  static std::string packets(const transport::Drop& drop) {
    return fmt::format("{} packet{}", drop.packets, drop.packets == 1 ? "" : "s");
  }
  /// A peer that had not got this QP's ACKs would have sent its requests again.
  bool has_worked() const {
    return requester_.acknowledged_packets > 0 ||
           (has_served_ && qp_.counters[Counter::kDuplicateRequests] == 0);
  }
  std::pair<std::ptrdiff_t, Time> weight(const transport::Drop* drop) const {
    return drop != nullptr ? drop->weight_since(requester_.waiting_since) : std::pair{0L, Time::min()};
  }

  Verdict find_cause(const transport::Drop* at_peer) const {
    if (const Finding found = check_links()) return *found;
    if (const Finding found = peer_.device != nullptr ? check_own_peer() : check_foreign_peer())
      return *found;
    const transport::Drop* coming = worst_drop(*qp_.port, peer_.address, qp_.qpn);
    const transport::Drop* answers =
        peer_.port != nullptr ? worst_drop(*peer_.port, peer_.address, qp_.qpn) : nullptr;
    const transport::Drop* going = worst_drop(*qp_.port, qp_.route.source, peer_.qpn);

    if (const transport::Drop* worst = std::ranges::max({at_peer, coming, going, answers}, {},
                                                        [&](auto* drop) { return weight(drop); })) {
      if (const Finding found = explain(*worst, worst == coming || worst == answers)) return *found;
    }
    if (const std::size_t held =
            own_port_.held_frames() +
            (peer_.port != nullptr && peer_.port != &own_port_ ? peer_.port->held_frames() : 0);
        held > 0)
      return blame(Cause::kLoss,
                   "a fault rule or the switch's queue is holding back {} packet{}, for longer than timeout "
                   "and retry_cnt allow",
                   held, held == 1 ? "" : "s");
    if (peer_.device != nullptr)
      return blame(Cause::kLoss,
                   "both QPs are set up alike, so the packets or their answers were lost or held up for "
                   "longer than timeout and retry_cnt allow");
    if (has_worked())
      return blame(
          Cause::kLoss,
          "the peer has answered before, so the packets or their answers were lost, or its QP is gone");
    return blame(Cause::kNoAnswer,
                 "nothing has ever come back from {}: check dest_qp_num, the GIDs and the P_Key, and that "
                 "the peer is in RTR",
                 peer_.name());
  }

  Finding check_links() const {
    for (const transport::LocalPort* port :
         std::array<const transport::LocalPort*, 2>{qp_.port, peer_.port}) {
      if (port != nullptr && !port->is_up)
        return blame(Cause::kLinkDown, "port {} of {} is down", port->number, port->device_name);
    }
    if (qp_.port->reach(peer_.address) == wire::Reach::kReachable) return std::nullopt;
    return blame(Cause::kNoNeighbour, "there is no route to {}, or its next hop does not answer",
                 peer_.address);
  }

  Finding check_own_peer() const {
    if (peer_.device->is_removed())
      return blame(Cause::kPeerGone, "{} has been removed", peer_.device->name());
    if (const Finding found = has_worked() ? std::nullopt : check_for_better_peer()) return found;
    if (peer_.qp == nullptr && peer_failure_ != nullptr)
      return check_failure(peer_failure_->status == describe(abi::Status::kRetryExceeded),
                           peer_failure_->verdict.explanation);
    if (peer_.qp == nullptr) {
      if (has_worked())
        return blame(Cause::kPeerGone, "{} has been destroyed, or its program has exited", peer_.name());
      return blame(Cause::kWrongQpNumber, "{} has no QP {}: dest_qp_num is wrong, or that QP is gone",
                   peer_.device->name(), peer_.qpn);
    }
    if (const Finding found = check_state(*peer_.qp)) return found;
    return check_terms(*peer_.qp);
  }

  /// A QP that names this one as its peer is most likely the one that was meant.
  Finding check_for_better_peer() const {
    constexpr std::size_t kMostToSearch = 4096;
    if (peer_.qp != nullptr && aims_at(*peer_.qp, qp_)) return std::nullopt;
    for (const device::Device* device : devices_) {
      std::size_t searched = 0;
      for (auto next = device->qps().begin(); next != device->qps().end() && searched < kMostToSearch;
           ++next, ++searched) {
        const transport::QpContext& other = next->second->context();
        if (!aims_at(other, qp_)) continue;
        if (other.qpn == peer_.qpn)
          return blame(Cause::kWrongGid, "grh.dgid is {}, but QP {} is at {}, on {}", peer_.address,
                       other.qpn, other.route.source, device->name());
        return blame(Cause::kWrongQpNumber,
                     "dest_qp_num is {}, but it is QP {} on {} that is connected to this one", peer_.qpn,
                     other.qpn, device->name());
      }
    }
    return std::nullopt;
  }

  Finding check_state(const transport::QpContext& other) const {
    if (other.attributes.state < abi::QpState::kReadyToReceive) {
      if (has_worked()) return blame(Cause::kPeerGone, "{} has been reset", peer_.name());
      return blame(Cause::kPeerNotReady, "{} is in {}, and takes no packets until it is in RTR", peer_.name(),
                   other.attributes.state);
    }
    if (!other.is_in_error()) return std::nullopt;
    if (other.failure.reason.empty())
      return blame(Cause::kPeerGone, "its program has moved {} to the error state", peer_.name());
    return check_failure(
        other.failure.status == abi::Status::kRetryExceeded,
        peer_failure_ != nullptr ? peer_failure_->verdict.explanation : other.failure.reason);
  }

  Finding check_failure(bool ran_out_of_retries, const std::string& reason) const {
    // Two ends that cannot reach each other fail one after the other, for the same cause.
    if (ran_out_of_retries) return std::nullopt;
    Verdict verdict = blame(Cause::kPeerFailed, "{} has failed, and answers no more", peer_.name());
    verdict.peer_reason = reason;
    return verdict;
  }

  Finding check_terms(const transport::QpContext& other) const {
    if (other.service() != qp_.service())
      return blame(Cause::kWrongQpNumber, "{} is of the type {}", peer_.name(), other.type);
    if (const wire::Qpn its_peer{other.attributes.remote_qpn}; its_peer != qp_.qpn)
      return blame(Cause::kWrongQpNumber, "{} has the dest_qp_num {}, and so does not answer to this QP",
                   peer_.name(), its_peer);
    if (other.route.destination != qp_.route.source || other.route.source != qp_.route.destination) {
      return blame(Cause::kWrongGid,
                   "this QP sends from {} to {}, but {} expects packets from {} to {}: check grh.dgid and "
                   "grh.sgid_index at both ends",
                   qp_.route.source, qp_.route.destination, peer_.name(), other.route.destination,
                   other.route.source);
    }
    if (!wire::pkeys_match(qp_.pkey(), other.pkey()))
      return blame(Cause::kPkeyMismatch,
                   "this QP has the P_Key {:#06x} and {} has {:#06x}: they must be in one partition, and not "
                   "both be limited members",
                   qp_.pkey(), peer_.name(), other.pkey());
    const wire::Psn first{qp_.attributes.send_psn};
    if (const wire::Psn wanted{other.attributes.receive_psn}; wanted != first)
      return blame(Cause::kPsnMismatch, "this QP's sq_psn is {}, but the rq_psn of {} is {}", first,
                   peer_.name(), wanted);
    return std::nullopt;
  }

  // An answer to a PSN that was never sent shows where the peer believes the stream to be.
  Finding check_foreign_peer() const {
    const std::optional<transport::PacketHistory::Entry>& reply = qp_.history.last_reply();
    if (!reply || has_worked() ||
        reply->psn.since(requester_.unacknowledged_psn) < requester_.outstanding_packets)
      return std::nullopt;
    const wire::Psn wanted = reply->psn + (reply->syndrome.kind() == wire::SyndromeKind::kAck ? 1 : 0);
    if (wanted == requester_.unacknowledged_psn) return std::nullopt;
    return blame(Cause::kPsnMismatch,
                 "this QP's sq_psn is {}, but the peer's answers show that it expects {}",
                 requester_.unacknowledged_psn, wanted);
  }

  /// Of those since the QP last made progress. What only follows from a loss is left out.
  const transport::Drop* worst_drop(const transport::LocalPort& port, const wire::IpAddress& source,
                                    wire::Qpn qpn) const {
    const transport::Drop* worst = nullptr;
    port.drops.for_each(source, qpn, [&](const transport::Drop& drop) {
      const bool is_consequence =
          drop.reason == Counter::kDropStaleResponse || drop.reason == Counter::kDropOutOfSequenceResponse;
      if (!is_consequence && drop.last_time >= requester_.waiting_since && weight(&drop) > weight(worst))
        worst = &drop;
    });
    return worst;
  }

  Finding explain(const transport::Drop& drop, bool is_from_peer) const {
    const std::string what = fmt::format("{} {} this QP", packets(drop), is_from_peer ? "to" : "from");
    switch (drop.reason) {
      case Counter::kDropBadIcrc:
        return blame(
            Cause::kBadIcrc,
            "{} came with a wrong ICRC: something on the way damages them, or the sender computes it wrongly",
            what);
      case Counter::kDropByRule: return blame(Cause::kLoss, "a fault rule has dropped {}", what);
      case Counter::kDropQueueFull: return blame(Cause::kLoss, "a full queue has dropped {}", what);
      case Counter::kDropLinkDown: return blame(Cause::kLinkDown, "{} met a port that was down", what);
      case Counter::kDropBadPkey:
        return blame(Cause::kPkeyMismatch, "{} had the P_Key {:#06x}, where {:#06x} is expected", what,
                     drop.headers.bth.pkey, drop.own_value);
      case Counter::kDropQpState:
        if (static_cast<abi::QpState>(drop.own_value) >= abi::QpState::kReadyToReceive) return std::nullopt;
        return blame(Cause::kPeerNotReady, "{} came before {} was in RTR", what, peer_.name());
      default: return std::nullopt;
    }
  }

  const transport::QpContext& qp_;
  const device::Port& own_port_ = static_cast<const device::Port&>(*qp_.port);
  transport::RequesterView requester_;
  bool has_served_;
  const Peer& peer_;
  const Incident* peer_failure_;
  Devices devices_;
};

}  // namespace

Verdict judge_silence(const transport::QueuePair& pair, const Peer& peer, const Incident* peer_failure,
                      Devices devices) {
  return Silence{pair, peer, peer_failure, devices}.judge();
}

}  // namespace rocemu::diagnosis
