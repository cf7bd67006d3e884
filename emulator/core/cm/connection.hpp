// One side of one connection, from its request until the end of its time-wait.
//
//   active:   REQ ->  kRequestSent      <- REP  kReplyReceived  RTU ->   kEstablished
//   passive:  <- REQ  kRequestReceived  REP ->  kReplySent      <- RTU   kEstablished
//   then:     DREQ -> kDisconnectSent      <- DREP  kTimeWait
//   or:       <- DREQ kDisconnectReceived  DREP ->  kTimeWait
//
// A REJ in either direction, or a request or reply that is never answered, leads to kRejected.
#pragma once

#include "emulator/core/cm/qp_parameters.hpp"

namespace rocemu::cm {

class Connection final : public Exchange {
 public:
  /// The active side.
  Connection(const Setup& setup, const Call& call);
  /// The passive side.
  Connection(const Setup& setup, const wire::ConnectRequest& request);

  void accept(const abi::CmParameters& parameters) override;
  void reject(wire::RejectReason reason, const abi::CmParameters& parameters) override;
  bool awaits_answer() const override { return state_ == State::kRequestReceived; }
  Connection* as_connection() override { return this; }
  /// Starts a disconnect, or answers the peer's. In any other state it does nothing, as on Linux.
  void disconnect();
  /// Data has arrived, which says all that a lost RTU would have. False if none is awaited.
  bool establish();
  bool is_established() const { return state_ == State::kEstablished; }
  bool is_disconnecting() const { return state_ > State::kEstablished; }
  const Terms& terms() const { return terms_; }
  abi::PlanQpState::Reply plan(abi::QpState state) const;

  bool receive(const wire::Mad& mad) override;
  /// The peer has used this connection's QP for another. This one is then only alive on our side.
  void give_up_as_stale();

 private:
  enum class State : std::uint8_t {
    kRequestSent,
    kRequestReceived,
    kReplySent,
    kReplyReceived,
    kEstablished,
    kDisconnectSent,
    kDisconnectReceived,
    kTimeWait,
    kRejected,
  };

  bool handle(const wire::ConnectRequest& duplicate);
  bool handle(const wire::Mra& ack);
  bool handle(const wire::ConnectReject& reject);
  bool handle(const wire::ConnectReply& reply);
  bool handle(const wire::ReadyToUse& ready);
  bool handle(const wire::DisconnectRequest& request);
  bool handle(const wire::DisconnectReply& reply);
  bool handle_duplicate(wire::CmSubject subject);

  void wind_up() override;
  void on_no_answer() override;
  void on_linger_over() override;

  bool is_connecting() const { return state_ < State::kEstablished; }
  void send_reject(wire::RejectReason reason, const abi::CmParameters& parameters = {});
  void end_in(State end);

  State state_;
  Terms terms_;
  decltype(Station::by_peer_qp)::Entry peer_qp_entry_;
};

}  // namespace rocemu::cm
