// The state machine of one side of a connection, from its REQ until the end of timewait.
//
//   active:   REQ ->   kReqSent       <- REP   kRepReceived  RTU ->  kEstablished
//   passive:  <- REQ   kReqReceived   REP ->   kRepSent      <- RTU  kEstablished
//   then:     DREQ ->  kDreqSent      <- DREP  kTimewait
//   or:       <- DREQ  kDreqReceived  DREP ->  kTimewait
//
// A REJ in either direction, or a REQ or REP that is never answered, leads to kRejected.
#pragma once

#include "emulator/core/cm/ib_cm_id.hpp"
#include "emulator/core/cm/qp_parameters.hpp"

namespace rocemu::cm {

class Connection final : public IbCmId {
 public:
  /// The active side.
  Connection(const Setup& setup, const ConnectParams& params);
  /// The passive side.
  Connection(const Setup& setup, const wire::ConnectRequest& request);

  void accept(const abi::CmParameters& parameters) override;
  void reject(wire::RejectReason reason, const abi::CmParameters& parameters) override;
  bool awaits_accept() const override { return state_ == State::kReqReceived; }
  Connection* as_connection() override { return this; }
  /// Sends a DREQ, or the DREP for the peer's DREQ. In any other state it does nothing, as on Linux.
  void disconnect();
  /// Establishes the connection on an RTU, or on data, which proves that a lost RTU was sent. False unless
  /// the connection is waiting for one.
  bool establish();
  bool is_established() const { return state_ == State::kEstablished; }
  bool is_disconnecting() const { return state_ > State::kEstablished; }
  const QpParameters& qp_parameters() const { return qp_; }
  abi::PlanQpState::Reply plan(abi::QpState state) const;

  bool receive(const wire::Mad& mad) override;
  /// The peer has named this connection's QP in a new REQ or REP, so it has forgotten this connection.
  void disconnect_as_stale();

 private:
  enum class State : std::uint8_t {
    kReqSent,
    kReqReceived,
    kRepSent,
    kRepReceived,
    kEstablished,
    kDreqSent,
    kDreqReceived,
    kTimewait,
    kRejected,
  };

  bool handle(const wire::ConnectRequest& duplicate);
  bool handle(const wire::Mra& mra);
  bool handle(const wire::ConnectReject& reject);
  bool handle(const wire::ConnectReply& reply);
  bool handle(const wire::ReadyToUse& ready);
  bool handle(const wire::DisconnectRequest& request);
  bool handle(const wire::DisconnectReply& reply);
  bool handle_duplicate(wire::CmSubject subject);

  void on_release() override;
  void on_retries_exhausted() override;
  void on_timewait_exit() override;

  bool is_connecting() const { return state_ < State::kEstablished; }
  void send_reject(wire::RejectReason reason, const abi::CmParameters& parameters = {});
  void end_in(State end);

  State state_;
  QpParameters qp_;
  decltype(CmPort::by_remote_qp)::Entry remote_qp_entry_;
};

}  // namespace rocemu::cm
