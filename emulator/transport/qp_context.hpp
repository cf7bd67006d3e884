// What the two halves of a QP, its requester and its responder, have in common.
#pragma once

#include <optional>
#include <string>

#include "emulator/transport/completion_queue.hpp"
#include "emulator/transport/local_port.hpp"
#include "emulator/transport/receive_queue.hpp"
#include "emulator/transport/send_queue.hpp"

namespace rocemu::transport {

/// The connection manager, as the transports see it.
class FirstRequestSink {
 public:
  virtual ~FirstRequestSink() = default;
  /// A connected QP has had its first request. True if that has completed its connection.
  virtual bool note_first_request(wire::Qpn qpn, const wire::IpAddress& peer, wire::Qpn peer_qpn) = 0;
};

/// What a QP is given at its creation. Everything that it refers to outlives the QP.
struct QpSetup {
  abi::QpType type;
  wire::Qpn qpn;
  abi::Handle handle;
  abi::QpCapacity capacity;
  abi::SendRing send_ring;
  bool shares_receives;
  ReceiveQueue& receive_queue;
  CompletionQueue& send_cq;
  CompletionQueue& receive_cq;
  const memory::ProtectionDomain& domain;
  const LocalPort& port;
  EventSink& events;
  FirstRequestSink& first_requests;
  Counters& counters;
};

struct QpContext : QpSetup {
  explicit QpContext(const QpSetup& setup);

  abi::QpAttributes attributes;
  /// Connected QPs only.
  wire::Route route;
  SendQueue send_queue;
  /// The receive that the message in progress uses. After a dropped UC message it serves the next.
  ReceiveWork receive;
  bool holds_receive = false;
  /// Why the QP failed; empty if it did not, or if it was asked to enter the error state.
  std::string failure;

  wire::Service service() const;
  std::uint32_t mtu() const { return type == abi::QpType::kUd ? port.mtu : attributes.path_mtu; }
  /// The BTH of a packet to the connected peer.
  wire::TransportHeaders headers_for(wire::Opcode opcode, wire::Psn psn) const {
    return {.bth = {.opcode = opcode, .dest_qp = wire::Qpn{attributes.remote_qpn}, .psn = psn}};
  }

  bool is_in_error() const { return attributes.state == abi::QpState::kError; }
  void set_state(abi::QpState state);
  /// Enters the error state. The QP flushes its work once the half that called this has returned.
  void fail(std::string reason);
  void raise(abi::EventType event_type) const;

  void complete_oldest_send(abi::Status status);
  /// Completes the oldest send with the failure's status, and fails the QP.
  void fail_oldest_send(const WorkFailure& work_failure);

  /// Makes sure that `receive` is valid. False if none is posted.
  bool acquire_receive();
  /// Fills in what identifies the held receive, and gives it up.
  void complete_receive(abi::Completion completion, bool solicited);
  void fail_receive(abi::Status status);
};

}  // namespace rocemu::transport
