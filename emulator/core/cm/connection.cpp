#include "emulator/core/cm/connection.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::cm {
namespace {

using abi::CmEventType;
using wire::CmSubject;
using wire::RejectReason;

/// The time that an MRA asks for: 69 seconds, as on Linux.
constexpr std::uint8_t kServiceTimeout = 24;

}  // namespace

Connection::Connection(const Setup& setup, const Call& call) : Exchange{setup}, state_{State::kRequestSent} {
  wire::ConnectRequest request = terms_.propose(call, station());
  request.sender = id();
  send_until_answered(request);
}

Connection::Connection(const Setup& setup, const wire::ConnectRequest& request)
    : Exchange{setup}, state_{State::kRequestReceived} {
  terms_.take(request, station());
  set_peer_id(request.sender);
  set_patience(request.local_response_timeout, request.max_cm_retries);
  peer_qp_entry_ = station().by_peer_qp.add(peer(), request.qpn, *this);
}

void Connection::accept(const abi::CmParameters& parameters) {
  if (state_ == State::kRequestReceived) {
    wire::ConnectReply reply = terms_.agree(parameters, station());
    reply.sender = id();
    reply.receiver = peer_id();
    send_until_answered(reply);
    state_ = State::kReplySent;
  } else if (state_ == State::kReplyReceived) {
    send(wire::ReadyToUse{.sender = id(), .receiver = peer_id()});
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
    send_until_answered(
        wire::DisconnectRequest{.sender = id(), .receiver = peer_id(), .receiver_qpn = terms_.peer_qpn});
    state_ = State::kDisconnectSent;
  } else if (state_ == State::kDisconnectReceived) {
    send(wire::DisconnectReply{.sender = id(), .receiver = peer_id()});
    end_in(State::kTimeWait);
  }
}

bool Connection::establish() {
  if (state_ != State::kReplySent) return false;
  stop_repeating();
  state_ = State::kEstablished;
  report({.type = CmEventType::kEstablished});
  return true;
}

abi::PlanQpState::Reply Connection::plan(abi::QpState state) const {
  if (state_ > State::kEstablished) throw abi::ErrnoError{EINVAL, "the connection has ended"};
  if (state_ == State::kRequestSent && state != abi::QpState::kInit)
    throw abi::ErrnoError{EINVAL, "the peer has not answered yet"};
  return terms_.plan(state);
}

void Connection::give_up_as_stale() {
  station().counters.add(transport::Counter::kCmStaleConnections);
  if (is_established()) disconnect();
}

bool Connection::receive(const wire::Mad& mad) {
  const auto dispatch = [&](const auto& message) {
    if constexpr (requires { handle(message); }) return handle(message);
    return false;
  };
  const bool asks_to_disconnect = std::holds_alternative<wire::DisconnectRequest>(mad.message);
  if (asks_to_disconnect && state_ != State::kRequestSent) start_transaction(mad.transaction);
  return std::visit(dispatch, mad.message);
}

bool Connection::handle(const wire::ConnectRequest& /*duplicate*/) {
  return handle_duplicate(CmSubject::kRequest);
}

// The peer has not had our answer. It gets that again, or is asked to wait for it.
bool Connection::handle_duplicate(CmSubject subject) {
  station().counters.add(transport::Counter::kCmDuplicates);
  const bool is_request = subject == CmSubject::kRequest;
  if (state_ == (is_request ? State::kRequestReceived : State::kReplyReceived)) {
    send(wire::Mra{
        .sender = id(), .receiver = peer_id(), .subject = subject, .service_timeout = kServiceTimeout});
  } else if (state_ == State::kRejected || state_ == (is_request ? State::kReplySent : State::kEstablished)) {
    repeat_answer();
  }
  return true;
}

bool Connection::handle(const wire::Mra& ack) {
  const bool is_awaited = (state_ == State::kRequestSent && ack.subject == CmSubject::kRequest) ||
                          (state_ == State::kReplySent && ack.subject == CmSubject::kReply);
  if (is_awaited) wait_longer(ack.service_timeout);
  return is_awaited;
}

bool Connection::handle(const wire::ConnectReject& reject) {
  if (state_ > State::kDisconnectSent) return false;
  // One copy of a request can be refused and another accepted. The reply then stands.
  if (reject.subject == CmSubject::kRequest && state_ != State::kRequestSent) return false;
  if (state_ == State::kDisconnectSent) return handle(wire::DisconnectReply{});
  forget_last_message();
  end_in(State::kRejected);
  report({.type = CmEventType::kRejected,
          .status = static_cast<std::int32_t>(reject.reason),
          .parameters = with_private_data({}, reject.private_data)});
  return true;
}

bool Connection::handle(const wire::ConnectReply& reply) {
  if (state_ != State::kRequestSent) return handle_duplicate(CmSubject::kReply);
  stop_repeating();
  set_peer_id(reply.sender);
  state_ = State::kReplyReceived;
  if (Connection* older = station().by_peer_qp.find(peer(), reply.qpn)) {
    older->give_up_as_stale();
    send_reject(RejectReason::kStaleConnection);
    report({.type = CmEventType::kRejected,
            .status = static_cast<std::int32_t>(RejectReason::kStaleConnection)});
    return true;
  }
  peer_qp_entry_ = station().by_peer_qp.add(peer(), reply.qpn, *this);
  report({.type = CmEventType::kConnectResponse, .parameters = terms_.take(reply)});
  return true;
}

bool Connection::handle(const wire::ReadyToUse& /*ready*/) {
  if (establish()) return true;
  if (is_connecting()) return false;
  station().counters.add(transport::Counter::kCmDuplicates);
  return true;
}

bool Connection::handle(const wire::DisconnectRequest& request) {
  if (request.receiver_qpn != terms_.qpn || (is_connecting() && state_ != State::kReplySent)) return false;
  if (state_ > State::kDisconnectSent) {
    station().counters.add(transport::Counter::kCmDuplicates);
    if (state_ == State::kDisconnectReceived) return true;
    send(wire::DisconnectReply{.sender = id(), .receiver = peer_id()});
    return true;
  }
  stop_repeating();
  // The answer waits for the owner, who may still be using the QP, unless the owner has asked for this too.
  if (std::exchange(state_, State::kDisconnectReceived) == State::kDisconnectSent) disconnect();
  report({.type = CmEventType::kDisconnected});
  return true;
}

bool Connection::handle(const wire::DisconnectReply& /*reply*/) {
  if (state_ == State::kTimeWait) return true;  // Both sides have asked at once, or it is a duplicate.
  if (state_ != State::kDisconnectSent) return false;
  end_in(State::kTimeWait);
  report({.type = CmEventType::kDisconnected});
  return true;
}

void Connection::wind_up() {
  if (!is_connecting()) return disconnect();
  send_reject(state_ == State::kRequestSent ? RejectReason::kTimeout : RejectReason::kRefused);
}

void Connection::on_no_answer() {
  if (state_ == State::kDisconnectSent) {
    end_in(State::kTimeWait);
    report({.type = CmEventType::kDisconnected, .status = -ETIMEDOUT});
  } else {
    send_reject(RejectReason::kTimeout);
    report({.type = CmEventType::kUnreachable, .status = -ETIMEDOUT});
  }
}

void Connection::on_linger_over() {
  if (state_ == State::kTimeWait) report({.type = CmEventType::kTimeWaitExit});
}

void Connection::send_reject(RejectReason reason, const abi::CmParameters& parameters) {
  wire::ConnectReject reject{
      .sender = id(), .receiver = peer_id(), .subject = CmSubject::kOther, .reason = reason};
  if (state_ == State::kRequestReceived) reject.subject = CmSubject::kRequest;
  if (state_ == State::kReplyReceived) reject.subject = CmSubject::kReply;
  if (reason == RejectReason::kTimeout) {
    // The peer's id may not be known, so Linux finds the connection by our GUID and our id.
    wire::Writer{reject.info}.write<sizeof(std::uint64_t)>(station().guid);
    reject.info_size = sizeof(std::uint64_t);
  }
  pack_private_data(parameters, reject.private_data);
  send(reject);
  end_in(State::kRejected);
}

// As on Linux, the peer may use its QP again at once. Only its id stays known, to catch duplicates.
void Connection::end_in(State end) {
  state_ = end;
  peer_qp_entry_.reset();
  linger(terms_.path.ack_timeout);
}

}  // namespace rocemu::cm
