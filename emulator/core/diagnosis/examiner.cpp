#include "emulator/core/diagnosis/examiner.hpp"

#include <cstring>

#include "emulator/abi/names.hpp"
#include "emulator/core/diagnosis/verdicts.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

using abi::WcStatus;
using transport::QpContext;

/// A QP that has waited for less may just be meeting a loss, or a slow receiver.
constexpr Time kLeastStall = std::chrono::milliseconds{200};

Incident about(const device::Device& device, const QpContext& qp, Incident::Kind kind, Time now) {
  return {.kind = kind,
          .device = device.name(),
          .qpn = qp.qpn,
          .type = qp.type,
          .peer = qp.path.route().destination,
          .peer_qpn = qp.path.dest_qp(),
          .last_reply = qp.diagnostics.history().last_reply(),
          .packets = qp.diagnostics.history().oldest_first(),
          .time = now};
}

void add_oldest_send(const transport::QueuePair& pair, Incident& incident) {
  const transport::SendWqe* wqe = pair.context().sq.oldest();
  const std::optional<transport::RequesterView> requester = pair.requester();
  if (wqe == nullptr || !requester) return;
  incident.operation = fmt::format("{} of {} bytes", wqe->request.opcode, wqe->length);
  if (is_raw(pair.context().type)) return;
  incident.psn = requester->unacknowledged_psn;
  incident.attempts = requester->attempts;
  if (pair.context().type != abi::QpType::kUd) return;
  incident.peer = {wqe->request.destination.destination};
  incident.peer_qpn = wire::Qpn{wqe->request.remote_qpn};
}

std::optional<Verdict> compare_mtus(const QpContext& qp, const Peer& peer) {
  if (peer.qp == nullptr || peer.qp->path.mtu() == qp.path.mtu()) return std::nullopt;
  return Verdict{Cause::kMtuMismatch,
                 fmt::format("the path_mtu of QP {} on {} is {}, but that of {} is {}", qp.qpn,
                             qp.path.port().device_name, qp.path.mtu(), peer.name(), peer.qp->path.mtu())};
}

Verdict unexplained_loss() {
  return {Cause::kLoss,
          "both QPs are set up alike, so the packets or their answers were lost or held up for longer than "
          "timeout "
          "and retry_cnt allow"};
}

std::optional<Incident> lost_path(const device::Device& device, const QpContext& qp, Time now) {
  const std::optional<Verdict> verdict = qp.state.is_in_error() ? std::nullopt : judge_port_change(qp);
  if (!verdict) return std::nullopt;
  Incident incident = about(device, qp, Incident::Kind::kPath, now);
  incident.verdict = *verdict;
  incident.is_orderly = true;
  return incident;
}

Verdict judge_own_nak(const device::Device& device, const QpContext& qp,
                      const transport::Rejection& rejection, const Peer& peer) {
  const bool is_about_length = rejection.cause == transport::RejectionCause::kWrongMtu ||
                               rejection.cause == transport::RejectionCause::kBadLength;
  if (const std::optional<Verdict> verdict = is_about_length ? compare_mtus(qp, peer) : std::nullopt)
    return *verdict;
  return judge_rejection(device, qp.qpn, rejection, qp.diagnostics.failure().rejected_opcode);
}

Verdict judge_rnr(const Peer& peer) {
  if (peer.was_rnr_nak_forced) return {Cause::kInjected, "a fault rule has the peer answer with RNR NAKs"};
  const bool is_shared = peer.qp != nullptr && peer.qp->rq.is_shared;
  return {Cause::kNoReceive,
          fmt::format("{}{} has no receive posted", is_shared ? "the SRQ of " : "", peer.name())};
}

/// Explains a NAK from the peer. Only a peer in this daemon can tell more than the NAK's code does.
Verdict judge_nak(const QpContext& qp, WcStatus status, const Peer& peer, const Incident* peer_failure) {
  if (peer_failure != nullptr && peer_failure->has_sent_nak)
    return {peer_failure->verdict.cause, peer_failure->verdict.explanation,
            peer.qp != nullptr ? peer.qp->diagnostics.failure().reason : ""};
  if (status == WcStatus::kRemoteAccessError)
    return {Cause::kRemoteAccess,
            "the peer refuses the rkey, the range or the rights, and does not say which"};
  if (status == WcStatus::kRemoteOperationError)
    return {Cause::kPeerFailed, "the peer could not use its receive buffer"};
  return {Cause::kInvalidRequest,
          fmt::format("the peer refuses the request as invalid: check its qp_access_flags, the size of its "
                      "receive, and that its path_mtu is {} too",
                      qp.path.mtu())};
}

}  // namespace

Incident Examiner::failure(const device::Device& device, const transport::QueuePair& pair) const {
  const QpContext& qp = pair.context();
  const transport::QpFailure& failure = qp.diagnostics.failure();
  Incident incident = about(device, qp, Incident::Kind::kFailure, device.now());
  incident.is_orderly =
      device.port(qp.path.port().number).cm().is_disconnecting(incident.peer, incident.peer_qpn);
  incident.has_stopped_qp = true;
  if (failure.status) {
    add_oldest_send(pair, incident);
    incident.status = describe(*failure.status);
    incident.verdict = judge_send(device, pair, *failure.status);
  } else if (failure.rejection && is_raw(qp.type)) {
    incident.operation = "a frame's receive";
    incident.status = describe(WcStatus::kLocalProtectionError);
    incident.verdict = judge_rejection(device, qp.qpn, *failure.rejection, std::nullopt);
  } else if (failure.rejection) {
    const std::optional<wire::Opcode> opcode = failure.rejected_opcode;
    incident.operation = fmt::format("the peer's {}", opcode ? opcode->name() : "request");
    incident.has_sent_nak = true;
    incident.status = describe(wire::Syndrome::nak(consequence_of(failure.rejection->cause).nak));
    incident.psn = failure.rejection->psn;
    incident.verdict = judge_own_nak(device, qp, *failure.rejection, Peer::of(qp, devices_));
  } else {
    incident.status =
        describe(qp.type == abi::QpType::kReceiveWq ? abi::EventType::kWqFatal : abi::EventType::kQpFatal);
    incident.verdict = {failure.is_injected ? Cause::kInjected : Cause::kFatalEvent, failure.reason};
  }
  return incident;
}

const Incident* Examiner::failure_of(const Peer& peer, const QpContext& qp) const {
  const bool may_have_failed =
      peer.qp != nullptr ? !peer.qp->diagnostics.failure().reason.empty() : peer.device != nullptr;
  const Incident* failure = may_have_failed ? find_failure_(peer.device->name(), peer.qpn) : nullptr;
  return failure != nullptr && (peer.qp != nullptr || failure->peer_qpn == qp.qpn) ? failure : nullptr;
}

Verdict Examiner::judge_send(const device::Device& device, const transport::QueuePair& pair,
                             WcStatus status) const {
  const QpContext& qp = pair.context();
  const transport::SendWqe* wqe = qp.sq.oldest();
  if (wqe != nullptr && wqe->failure && wqe->failure->status == status)
    return judge_local_failure(device, qp, *wqe, *wqe->failure);

  const Peer peer = Peer::of(qp, devices_);
  const bool ran_out_of_retries = status == WcStatus::kRetryExceeded || status == WcStatus::kRnrRetryExceeded;
  // If the peer's QP failed first, its program's exit is only a consequence of that.
  if (ran_out_of_retries && peer.qp != nullptr && peer.qp->diagnostics.failure().reason.empty() &&
      peer.qp->events.has_departed())
    return blame(Cause::kPeerGone, "the program of {} has exited", peer.name());
  switch (status) {
    case WcStatus::kRetryExceeded:
      return judge_silence(device, pair, peer, failure_of(peer, qp), devices_).value_or(unexplained_loss());
    case WcStatus::kRnrRetryExceeded: return judge_rnr(peer);
    case WcStatus::kRemoteAccessError:
    case WcStatus::kRemoteInvalidRequest:
    case WcStatus::kRemoteOperationError: return judge_nak(qp, status, peer, failure_of(peer, qp));
    default:
      return compare_mtus(qp, peer).value_or(
          Verdict{status == WcStatus::kLocalLengthError ? Cause::kMtuMismatch : Cause::kBadResponse,
                  qp.diagnostics.failure().reason});
  }
}

std::optional<Incident> Examiner::stall(const device::Device& device, const transport::QueuePair& pair,
                                        Time now) const {
  const QpContext& qp = pair.context();
  const std::optional<transport::RequesterView> requester = pair.requester();
  if (!requester || requester->attempts == 0 || now - requester->waiting_since < kLeastStall)
    return lost_path(device, qp, now);

  const Peer peer = Peer::of(qp, devices_);
  const std::optional<Verdict> verdict =
      requester->has_had_rnr_nak ? judge_rnr(peer)
                                 : judge_silence(device, pair, peer, failure_of(peer, qp), devices_);
  // The QP's packet or the answer is only waiting for its turn in a busy daemon.
  if (!verdict && requester->attempts == 1) return std::nullopt;
  Incident incident = about(device, qp, Incident::Kind::kStall, now);
  add_oldest_send(pair, incident);
  incident.verdict = verdict.value_or(unexplained_loss());
  return incident;
}

Incident Examiner::refusal(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                           const abi::ErrnoError& refusal) {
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
