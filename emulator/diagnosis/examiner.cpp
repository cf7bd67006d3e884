#include "emulator/diagnosis/examiner.hpp"

#include <cstring>

#include "emulator/abi/names.hpp"
#include "emulator/diagnosis/peer.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

using abi::Status;
using transport::Counter;
using transport::QpContext;

/// A QP that has waited for less may just be meeting a loss, or a slow receiver.
constexpr Time kLeastStall = std::chrono::milliseconds{200};

Incident about(const device::Device& device, const QpContext& qp, Incident::Kind kind, Time now) {
  return {.kind = kind,
          .device = device.name(),
          .qpn = qp.qpn,
          .type = qp.type,
          .peer = qp.route.destination,
          .peer_qpn = wire::Qpn{qp.attributes.remote_qpn},
          .last_reply = qp.history.last_reply(),
          .packets = qp.history.oldest_first(),
          .time = now};
}

void add_oldest_send(const transport::QueuePair& pair, Incident& incident) {
  const transport::SendWork* work = pair.context().send_queue.oldest();
  const std::optional<transport::RequesterView> requester = pair.requester();
  if (work == nullptr || !requester) return;
  incident.operation = fmt::format("{} of {} bytes", work->request.opcode, work->length);
  incident.psn = requester->unacknowledged_psn;
  incident.attempts = requester->attempts;
  if (pair.context().type != abi::QpType::kUd) return;
  incident.peer = {work->request.destination.destination};
  incident.peer_qpn = wire::Qpn{work->request.remote_qpn};
}

std::optional<Verdict> compare_mtus(const QpContext& qp, const Peer& peer) {
  if (peer.qp == nullptr || peer.qp->mtu() == qp.mtu()) return std::nullopt;
  return Verdict{Cause::kMtuMismatch,
                 fmt::format("the path_mtu of QP {} on {} is {}, but that of {} is {}", qp.qpn,
                             qp.port->device_name, qp.mtu(), peer.name(), peer.qp->mtu())};
}

Verdict judge_refusal(const device::Device& device, const QpContext& qp,
                      const transport::Rejection& rejection, const Peer& peer) {
  const wire::Packet* packet = qp.arrival.packet;
  if (rejection.cause == transport::Cause::kBadLength && packet != nullptr) {
    if (const std::optional<Verdict> verdict = compare_mtus(qp, peer)) return *verdict;
    const std::size_t size = packet->payload.size();
    if (packet->opcode().ends_message() ? size > qp.mtu() : size != qp.mtu())
      return {Cause::kMtuMismatch, fmt::format("a {} has {} bytes, and this QP's path_mtu is {}",
                                               packet->opcode().name(), size, qp.mtu())};
  }
  Verdict verdict = judge_rejection(device, rejection, packet != nullptr ? &packet->headers : nullptr);
  if (verdict.cause == Cause::kReceiveTooSmall)
    verdict.explanation += fmt::format(" of {} bytes", qp.receive.capacity);
  return verdict;
}

Verdict judge_want_of_receives(const Peer& peer) {
  if (peer.qp != nullptr && peer.qp->has_forced_rnr)
    return {Cause::kInjected, "a fault rule has the peer answer with RNR NAKs"};
  const bool is_shared = peer.qp != nullptr && peer.qp->shares_receives;
  return {Cause::kNoReceive,
          fmt::format("{}{} has no receive posted", is_shared ? "the SRQ of " : "", peer.name())};
}

/// For a NAK. Only a peer of ours can tell more than its code does.
Verdict judge_nak(const QpContext& qp, Status status, const Peer& peer, const Incident* peer_failure) {
  if (peer_failure != nullptr && peer.qp != nullptr && peer.qp->failure.rejection)
    return {peer_failure->verdict.cause, peer_failure->verdict.explanation, peer.qp->failure.reason};
  if (status == Status::kRemoteAccessError)
    return {Cause::kRemoteAccess,
            "the peer refuses the rkey, the range or the rights, and does not say which"};
  if (status == Status::kRemoteOperationError)
    return {Cause::kPeerFailed, "the peer could not use its receive buffer"};
  return {Cause::kInvalidRequest,
          fmt::format("the peer refuses the request as invalid: check its qp_access_flags, the size of its "
                      "receive, and that its path_mtu is {} too",
                      qp.mtu())};
}

std::optional<Verdict> judge_drop(const device::Device& device, const transport::Drop& drop) {
  const wire::TransportHeaders& headers = drop.headers;
  const auto verdict = [&](Cause cause, std::string explanation) {
    return Verdict{cause, std::move(explanation), std::string{describe(drop.reason)}};
  };
  if (drop.rejection) return judge_rejection(device, *drop.rejection, &headers);
  switch (drop.reason) {
    case Counter::kDropBadQkey:
      return verdict(Cause::kQkeyMismatch,
                     fmt::format("they have the Q_Key {:#010x}, and this QP has {:#010x}", headers.deth.qkey,
                                 drop.own_value));
    case Counter::kDropBadPkey:
      return verdict(Cause::kPkeyMismatch, fmt::format("they have the P_Key {:#06x}, and this QP has {:#06x}",
                                                       headers.bth.pkey, drop.own_value));
    case Counter::kDropUnknownQp:
      return verdict(Cause::kWrongQpNumber, fmt::format("{} has no such QP", device.name()));
    case Counter::kDropWrongTransport: return verdict(Cause::kWrongQpNumber, "this QP is of another type");
    case Counter::kDropQpState: {
      const auto state = static_cast<abi::QpState>(drop.own_value);
      return verdict(state == abi::QpState::kError ? Cause::kPeerGone : Cause::kPeerNotReady,
                     fmt::format("this QP was in {}", state));
    }
    case Counter::kDropWrongPeer:
    case Counter::kDropWrongPort:
    case Counter::kDropWrongIp:
      return verdict(Cause::kWrongGid, fmt::format("they go from {} to {}, which is not this QP's path",
                                                   drop.source, drop.destination));
    case Counter::kDropBadIcrc: return verdict(Cause::kBadIcrc, "they have a wrong ICRC");
    case Counter::kDropLinkDown: return verdict(Cause::kLinkDown, "the port was down");
    case Counter::kDropByRule: return verdict(Cause::kLoss, "a fault rule says so");
    case Counter::kDropQueueFull: return verdict(Cause::kLoss, "a queue was full");
    default: return std::nullopt;
  }
}

}  // namespace

Incident Examiner::failure(const device::Device& device, const transport::QueuePair& pair) const {
  const QpContext& qp = pair.context();
  const transport::Failure& failure = qp.failure;
  Incident incident = about(device, qp, Incident::Kind::kFailure, device.now());
  incident.is_orderly = device.port(qp.port->number).cm().is_disconnecting(incident.peer, incident.peer_qpn);
  incident.has_stopped_qp = true;
  if (failure.status) {
    add_oldest_send(pair, incident);
    incident.status = describe(*failure.status);
    incident.verdict = judge_send(device, pair, *failure.status);
  } else if (failure.rejection) {
    const wire::Packet* packet = qp.arrival.packet;
    incident.operation =
        fmt::format("the peer's {}", packet != nullptr ? packet->opcode().name() : "request");
    incident.status = describe(wire::Syndrome::nak(consequence_of(failure.rejection->cause).nak));
    incident.psn = failure.rejection->psn;
    incident.verdict = judge_refusal(device, qp, *failure.rejection, Peer::of(qp, devices_));
    incident.is_orderly |= failure.rejection->fault == memory::Fault::kClientGone;
  } else {
    incident.status = describe(abi::EventType::kQpFatal);
    incident.verdict = {failure.is_injected ? Cause::kInjected : Cause::kFatalEvent, failure.reason};
  }
  return incident;
}

Verdict Examiner::judge_send(const device::Device& device, const transport::QueuePair& pair,
                             Status status) const {
  const QpContext& qp = pair.context();
  const Peer peer = Peer::of(qp, devices_);
  const bool may_have_failed = peer.qp != nullptr ? !peer.qp->failure.reason.empty() : peer.device != nullptr;
  const Incident* peer_failure = may_have_failed ? earlier_(peer.device->name(), peer.qpn) : nullptr;
  if (peer.qp == nullptr && peer_failure != nullptr && peer_failure->peer_qpn != qp.qpn)
    peer_failure = nullptr;
  const transport::SendWork* work = qp.send_queue.oldest();
  const transport::WorkFailure* local = work != nullptr && work->failure ? &*work->failure : nullptr;
  if (local != nullptr)
    return {local->fault ? cause_of(*local->fault) : Cause::kBadWork,
            fmt::format("{} refuses the work request: {}", device.name(), local->reason)};
  switch (status) {
    case Status::kRetryExceeded: return judge_silence(pair, peer, peer_failure, devices_);
    case Status::kRnrRetryExceeded: return judge_want_of_receives(peer);
    case Status::kRemoteAccessError:
    case Status::kRemoteInvalidRequest:
    case Status::kRemoteOperationError: return judge_nak(qp, status, peer, peer_failure);
    default:
      return compare_mtus(qp, peer).value_or(
          Verdict{status == Status::kLocalLengthError ? Cause::kMtuMismatch : Cause::kBadResponse,
                  qp.failure.reason});
  }
}

std::optional<Incident> Examiner::stall(const device::Device& device, const transport::QueuePair& pair,
                                        Time now) const {
  const std::optional<transport::RequesterView> requester = pair.requester();
  if (!requester || requester->attempts == 0 || now - requester->waiting_since < kLeastStall)
    return std::nullopt;
  Incident incident = about(device, pair.context(), Incident::Kind::kStall, now);
  add_oldest_send(pair, incident);
  incident.verdict = judge_send(
      device, pair, requester->is_refused_for_receive ? Status::kRnrRetryExceeded : Status::kRetryExceeded);
  return incident;
}

std::vector<Incident> Examiner::drops(const device::Device& device) {
  std::vector<Incident> incidents;
  for (const device::Port& port : device.ports()) {
    port.drops.for_each([&](const transport::Drop& drop) {
      const wire::Bth& bth = drop.headers.bth;
      const bool is_datagram = bth.opcode.service() == wire::Service::kUd;
      if ((!is_datagram && bth.opcode.service() != wire::Service::kUc) || bth.dest_qp == wire::kManagementQp)
        return;
      const bool was_leaving = !port.has_address(drop.destination) && port.has_address(drop.source);
      const wire::Qpn sender = drop.headers.deth.source_qp;
      const std::optional<Verdict> verdict = judge_drop(device, drop);
      if (!verdict) return;
      incidents.push_back(
          {.kind = Incident::Kind::kDrops,
           .verdict = *verdict,
           .device = device.name(),
           .qpn = was_leaving ? sender : bth.dest_qp,
           .type = is_datagram ? abi::QpType::kUd : abi::QpType::kUc,
           .peer = was_leaving ? drop.destination : drop.source,
           .peer_qpn = was_leaving ? bth.dest_qp : sender,
           .operation = fmt::format("{} {}", was_leaving ? "its own" : "the peer's", bth.opcode.name()),
           .psn = bth.psn,
           .attempts = drop.packets,
           .time = drop.last_time});
    });
  }
  return incidents;
}

Incident Examiner::refusal(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                           const abi::Refusal& refusal) {
  const abi::QpAttributes& given = request.attributes;
  const wire::IpAddress peer{
      (request.mask.has(abi::QpAttribute::kPath) ? given.path : given.alternate.vector).destination};
  if (refusal.error() == ETIMEDOUT) return missing_neighbour(device, qpn, peer);
  const transport::QueuePair* pair = device.find_qp(qpn);
  return {.kind = Incident::Kind::kFailure,
          .verdict = {Cause::kRefused, refusal.what()},
          .device = device.name(),
          .qpn = qpn,
          .type = pair != nullptr ? std::optional{pair->context().type} : std::nullopt,
          .peer = peer,
          .peer_qpn = wire::Qpn{given.remote_qpn},
          .operation = request.mask.has(abi::QpAttribute::kState)
                           ? fmt::format("ibv_modify_qp to {}", given.state)
                           : "ibv_modify_qp",
          .status = strerrorname_np(refusal.error()),
          .time = device.now()};
}

Incident Examiner::missing_neighbour(const device::Device& device, wire::Qpn qpn,
                                     const wire::IpAddress& peer) {
  const bool is_for_qp = qpn != wire::Qpn{};
  return {
      .kind = is_for_qp ? Incident::Kind::kFailure : Incident::Kind::kConnection,
      .verdict = {Cause::kNoNeighbour,
                  fmt::format(
                      "no neighbour answers for grh.dgid {}: the GID is wrong, or there is no route to it",
                      peer)},
      .device = device.name(),
      .qpn = qpn,
      .peer = peer,
      .operation = is_for_qp ? "ibv_modify_qp" : "ibv_create_ah",
      .status = "ETIMEDOUT",
      .time = device.now()};
}

}  // namespace rocemu::diagnosis
