// What the two halves of a QP, its requester and its responder, have in common.
#pragma once

#include <optional>
#include <string>

#include "emulator/core/transport/completion_queue.hpp"
#include "emulator/core/transport/dcqcn.hpp"
#include "emulator/core/transport/local_port.hpp"
#include "emulator/core/transport/pacer.hpp"
#include "emulator/core/transport/packet_history.hpp"
#include "emulator/core/transport/receive_queue.hpp"
#include "emulator/core/transport/send_queue.hpp"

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
  memory::QpSerial serial;
  abi::Handle handle;
  abi::QpCapacity capacity;
  abi::SendRing send_ring;
  bool shares_receives;
  // An XRC_RECV QP has none of these four. It borrows all but the send CQ from the SRQ that a request names.
  ReceiveQueue* receive_queue;
  CompletionQueue* send_cq;
  CompletionQueue* receive_cq;
  const memory::Pd* pd;
  const XrcSrqs* xrc_srqs;
  LocalPorts ports;
  const abi::Limits& limits;
  EventSink& events;
  FirstRequestSink& first_requests;
};

/// Why a QP has failed without being asked to.
struct Failure {
  /// In words.
  std::string reason;
  /// The status of the oldest send, if that is what has failed.
  std::optional<abi::WcStatus> status{};
  /// Or the peer's request.
  std::optional<Rejection> rejection{};
  /// Somebody has brought it about on purpose.
  bool is_injected = false;
};

/// What is known about the packet that a QP is working on.
struct Arrival {
  const wire::Packet* packet = nullptr;
  /// The responder is to refuse it for this cause.
  std::optional<Cause> forced{};
  /// Set once it is dropped.
  std::optional<Counter> drop{};
  std::optional<Rejection> rejection{};
};

struct QpContext : QpSetup {
  explicit QpContext(const QpSetup& setup);

  abi::QpAttributes attributes;
  LocalPort* port = ports.front();
  /// Connected QPs only.
  wire::Route route;
  wire::Route alternate_route;
  Pacer pacer;
  /// Its turn has ended with work left that needs no room in the batch.
  bool wants_another_turn = false;
  SendQueue send_queue;
  /// The receive that the message in progress uses. After a dropped UC message it serves the next.
  RecvWqe receive;
  bool holds_receive = false;
  /// It has no reason if the QP has not failed, or was asked to enter the error state.
  Failure failure;
  Arrival arrival;
  PacketHistory history;
  Counters counters;
  Dcqcn congestion;
  /// Its last RNR NAK was for a fault rule.
  bool has_forced_rnr = false;

  wire::Service service() const;
  std::uint32_t mtu() const { return type == abi::QpType::kUd ? port->mtu : attributes.path_mtu; }
  std::uint16_t pkey() const { return port->pkeys[attributes.pkey_index]; }
  void count(Counter counter, std::uint64_t amount = 1) {
    port->counters.add(counter, amount);
    counters.add(counter, amount);
    if (is_drop(counter)) arrival.drop = counter;
  }
  std::size_t room_in(const FrameBatch& batch) { return pacer.room_in(batch, mtu()); }
  /// Of the peer's memory access.
  memory::SgList remote_buffer(const abi::Sge& sge, abi::Flags<abi::Access> rights) const {
    return {.sges = {&sge, 1}, .rights = rights, .remote_via = serial};
  }
  /// The BTH of a packet to the connected peer.
  wire::TransportHeaders headers_for(wire::Opcode opcode, wire::Psn psn) const {
    return {.bth = {.opcode = opcode,
                    .migrated = attributes.migration_state == abi::MigrationState::kMigrated,
                    .pkey = pkey(),
                    .dest_qp = wire::Qpn{attributes.remote_qpn},
                    .psn = psn}};
  }

  bool is_in_error() const { return attributes.state == abi::QpState::kError; }
  bool may_start_sends() const { return attributes.state == abi::QpState::kReadyToSend; }
  void set_state(abi::QpState state);
  /// Enters the error state. The QP flushes its work once the half that called this has returned.
  void fail(Failure why);
  void raise(abi::EventType event_type) const;
  /// The port and the rate follow from the attributes.
  void follow_attributes();
  /// The alternate path becomes the only one.
  void migrate();

  /// Null if none is posted, or there is no room for it yet.
  SendWqe* take_send();
  void complete_oldest_send(abi::WcStatus status);
  /// Completes the oldest send with the failure's status. That fails a reliable QP, and only the sends of
  /// another.
  void fail_oldest_send(const WorkFailure& work_failure);

  /// Makes sure that `receive` is valid. False if none is posted.
  bool acquire_receive();
  /// Fills in what identifies the held receive.
  abi::Cqe give_up_receive(abi::Cqe cqe);
  void deliver_receive(const abi::Cqe& cqe, bool solicited);
  void complete_receive(const abi::Cqe& cqe, bool solicited) {
    deliver_receive(give_up_receive(cqe), solicited);
  }
  void fail_receive(abi::WcStatus status);
  /// With the credits of the receives that are posted, unless other QPs can take those too.
  wire::Aeth acknowledgement(std::uint32_t msn) const;

  /// Null if the XRC domain has no such SRQ.
  std::shared_ptr<XrcSrq> find_srq(std::uint32_t number) const;
  /// For XRC: borrows from this SRQ, or from none if there is none with that number.
  bool select_srq(std::uint32_t number);
  /// Its owner may have destroyed it since the last turn.
  void forget_srq_if_gone();
  std::uint32_t selected_srq = 0;

 private:
  void explain(Failure why);
  void complete(CompletionQueue& cq, const abi::Cqe& cqe, bool solicited) const;

  std::weak_ptr<XrcSrq> selected_;
};

}  // namespace rocemu::transport
