#include "emulator/core/cm/connection.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/private_data.hpp"

namespace rocemu::cm {
namespace {

using abi::CmEventType;
using wire::CmSubject;
using wire::RejectReason;

/// The service timeout in our MRAs: 69 seconds, as on Linux.
constexpr std::uint8_t kServiceTimeout = 24;

}  // namespace

Connection::Connection(const Setup& setup, const ConnectParams& params)
    : IbCmId{setup}, state_{State::kReqSent} {
  wire::ConnectRequest request = qp_.make_request(params, cm_port());
  request.sender = local_id();
  send_with_retries(request);
}

Connection::Connection(const Setup& setup, const wire::ConnectRequest& request)
    : IbCmId{setup}, state_{State::kReqReceived} {
  qp_.apply_request(request, cm_port());
  set_remote_id(request.sender);
  set_retry_limits(request.local_response_timeout, request.max_cm_retries);
  remote_qp_entry_ = cm_port().by_remote_qp.add(peer(), request.qpn, *this);
}

void Connection::accept(const abi::CmParameters& parameters) {
  if (state_ == State::kReqReceived) {
    wire::ConnectReply reply = qp_.make_reply(parameters, cm_port());
    reply.sender = local_id();
    reply.receiver = remote_id();
    send_with_retries(reply);
    state_ = State::kRepSent;
  } else if (state_ == State::kRepReceived) {
    send(wire::ReadyToUse{.sender = local_id(), .receiver = remote_id()});
    state_ = State::kEstablished;
  } else {
    throw abi::ErrnoError{EINVAL, state_ == State::kRejected ? "the connection has been rejected or withdrawn"
                                                             : "the id has no request or response to accept"};
  }
}

void Connection::reject(RejectReason reason, const abi::CmParameters& parameters) {
  if (!is_connecting()) throw abi::ErrnoError{EINVAL, "the id has no request or response to reject"};
  send_reject(reason, parameters);
}

void Connection::disconnect() {
  if (state_ == State::kEstablished) {
    start_transaction();
    send_with_retries(
        wire::DisconnectRequest{.sender = local_id(), .receiver = remote_id(), .receiver_qpn = qp_.peer_qpn});
    state_ = State::kDreqSent;
  } else if (state_ == State::kDreqReceived) {
    send(wire::DisconnectReply{.sender = local_id(), .receiver = remote_id()});
    end_in(State::kTimewait);
  }
}

bool Connection::establish() {
  if (state_ != State::kRepSent) return false;
  cancel_retries();
  state_ = State::kEstablished;
  report({.type = CmEventType::kEstablished});
  return true;
}

abi::PlanQpState::Reply Connection::plan(abi::QpState state) const {
  if (state_ > State::kEstablished) throw abi::ErrnoError{EINVAL, "the connection has ended"};
  if (state_ == State::kReqSent && state != abi::QpState::kInit)
    throw abi::ErrnoError{EINVAL, "the peer has not answered yet"};
  return qp_.plan(state);
}

void Connection::disconnect_as_stale() {
  cm_port().counters.add(transport::Counter::kCmStaleConnections);
  if (is_established()) disconnect();
}

bool Connection::receive(const wire::Mad& mad) {
  const auto dispatch = [&](const auto& message) {
    if constexpr (requires { handle(message); }) return handle(message);
    return false;
  };
  const bool asks_to_disconnect = std::holds_alternative<wire::DisconnectRequest>(mad.message);
  if (asks_to_disconnect && state_ != State::kReqSent) start_transaction(mad.transaction);
  return std::visit(dispatch, mad.message);
}

bool Connection::handle(const wire::ConnectRequest& /*duplicate*/) {
  return handle_duplicate(CmSubject::kRequest);
}

// A duplicate REQ or REP means that the peer lacks our response. It gets that again, or an MRA if the program
// has not decided yet.
bool Connection::handle_duplicate(CmSubject subject) {
  cm_port().counters.add(transport::Counter::kCmDuplicates);
  const bool is_request = subject == CmSubject::kRequest;
  if (state_ == (is_request ? State::kReqReceived : State::kRepReceived)) {
    send(wire::Mra{.sender = local_id(),
                   .receiver = remote_id(),
                   .subject = subject,
                   .service_timeout = kServiceTimeout});
  } else if (state_ == State::kRejected || state_ == (is_request ? State::kRepSent : State::kEstablished)) {
    resend_last();
  }
  return true;
}

bool Connection::handle(const wire::Mra& mra) {
  const bool is_awaited = (state_ == State::kReqSent && mra.subject == CmSubject::kRequest) ||
                          (state_ == State::kRepSent && mra.subject == CmSubject::kReply);
  if (is_awaited) extend_timeout(mra.service_timeout);
  return is_awaited;
}

bool Connection::handle(const wire::ConnectReject& reject) {
  if (state_ > State::kDreqSent) return false;
  // One copy of a REQ can be rejected and another accepted. The REP then stands.
  if (reject.subject == CmSubject::kRequest && state_ != State::kReqSent) return false;
  if (state_ == State::kDreqSent) return handle(wire::DisconnectReply{});
  forget_last_message();
  end_in(State::kRejected);
  report({.type = CmEventType::kRejected,
          .status = static_cast<std::int32_t>(reject.reason),
          .parameters = with_private_data({}, reject.private_data)});
  return true;
}

bool Connection::handle(const wire::ConnectReply& reply) {
  if (state_ != State::kReqSent) return handle_duplicate(CmSubject::kReply);
  cancel_retries();
  set_remote_id(reply.sender);
  state_ = State::kRepReceived;
  if (Connection* older = cm_port().by_remote_qp.find(peer(), reply.qpn)) {
    older->disconnect_as_stale();
    send_reject(RejectReason::kStaleConnection);
    report({.type = CmEventType::kRejected,
            .status = static_cast<std::int32_t>(RejectReason::kStaleConnection)});
    return true;
  }
  remote_qp_entry_ = cm_port().by_remote_qp.add(peer(), reply.qpn, *this);
  report({.type = CmEventType::kConnectResponse, .parameters = qp_.apply_reply(reply)});
  return true;
}

bool Connection::handle(const wire::ReadyToUse& /*ready*/) {
  if (establish()) return true;
  if (is_connecting()) return false;
  cm_port().counters.add(transport::Counter::kCmDuplicates);
  return true;
}

bool Connection::handle(const wire::DisconnectRequest& request) {
  if (request.receiver_qpn != qp_.qpn || (is_connecting() && state_ != State::kRepSent)) return false;
  if (state_ > State::kDreqSent) {
    cm_port().counters.add(transport::Counter::kCmDuplicates);
    if (state_ == State::kDreqReceived) return true;
    send(wire::DisconnectReply{.sender = local_id(), .receiver = remote_id()});
    return true;
  }
  cancel_retries();
  // The DREP waits for the program, which may still be using the QP, unless the program has sent a DREQ too.
  if (std::exchange(state_, State::kDreqReceived) == State::kDreqSent) disconnect();
  report({.type = CmEventType::kDisconnected});
  return true;
}

bool Connection::handle(const wire::DisconnectReply& /*reply*/) {
  if (state_ == State::kTimewait) return true;  // Both sides have asked at once, or it is a duplicate.
  if (state_ != State::kDreqSent) return false;
  end_in(State::kTimewait);
  report({.type = CmEventType::kDisconnected});
  return true;
}

void Connection::on_release() {
  if (!is_connecting()) return disconnect();
  send_reject(state_ == State::kReqSent ? RejectReason::kTimeout : RejectReason::kRefused);
}

void Connection::on_retries_exhausted() {
  if (state_ == State::kDreqSent) {
    end_in(State::kTimewait);
    report({.type = CmEventType::kDisconnected, .status = -ETIMEDOUT});
  } else {
    send_reject(RejectReason::kTimeout);
    report({.type = CmEventType::kUnreachable, .status = -ETIMEDOUT});
  }
}

void Connection::on_timewait_exit() {
  if (state_ == State::kTimewait) report({.type = CmEventType::kTimeWaitExit});
}

void Connection::send_reject(RejectReason reason, const abi::CmParameters& parameters) {
  wire::ConnectReject reject{
      .sender = local_id(), .receiver = remote_id(), .subject = CmSubject::kOther, .reason = reason};
  if (state_ == State::kReqReceived) reject.subject = CmSubject::kRequest;
  if (state_ == State::kRepReceived) reject.subject = CmSubject::kReply;
  if (reason == RejectReason::kTimeout) {
    // The peer's id may not be known, so Linux finds the connection by our GUID and our id.
    wire::Writer{reject.info}.write<sizeof(std::uint64_t)>(cm_port().guid);
    reject.info_size = sizeof(std::uint64_t);
  }
  pack_private_data(parameters, reject.private_data);
  send(reject);
  end_in(State::kRejected);
}

// As on Linux, the peer may reuse its QP at once. Only its communication ID stays known, to catch duplicates.
void Connection::end_in(State end) {
  state_ = end;
  remote_qp_entry_.reset();
  enter_timewait(qp_.path.ack_timeout);
}

}  // namespace rocemu::cm
