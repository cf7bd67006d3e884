// The responder of RC and XRC: executes each request once and in order, and answers it.
#pragma once

#include "emulator/core/transport/inbound_message.hpp"
#include "emulator/core/transport/responder.hpp"
#include "emulator/core/transport/responder_resources.hpp"

namespace rocemu::transport {

/// Answers are only noted during a burst and built afterwards. So one ACK serves a whole burst, and
/// no answer leaves before the payload that it vouches for is in memory.
class RcResponder final : public Responder {
 public:
  explicit RcResponder(QpContext& qp)
      : qp_{qp},
        expected_{qp.attributes.receive_psn},
        message_{qp},
        replies_{qp},
        ack_psn_{expected_.previous()} {}

  void receive(const wire::Packet& request) override;
  void end_burst() override;
  ResponderView view() const override {
    return {expected_, msn_ & wire::kMask24, message_.in_progress(), awaiting_retry_, replies_.pending()};
  }
  void transmit(FrameBatch& batch) override;
  bool owes_response() const override { return nak_ || ack_due_ || replies_.has_pending(); }
  bool owes_acknowledgement() const override { return owes_response() && !replies_.has_pending_read(); }
  void announce() override { ack_due_ = true; }
  void stop() override;

 private:
  using Outcome = std::optional<Rejection>;

  struct Acknowledgement {
    wire::Psn psn;
    wire::Aeth aeth;
  };

  Outcome execute(const wire::Packet& request);
  Outcome execute_data(const wire::Packet& request);
  Outcome execute_read(const wire::Packet& request);
  Outcome execute_atomic(const wire::Packet& request);
  Outcome execute_atomic_write(const wire::Packet& request);
  Outcome execute_flush(const wire::Packet& request);
  Outcome admit_rd_atomic(const wire::Packet& request, abi::Flags<abi::Access> rights) const;
  void accept_rd_atomic(const wire::Packet& request, Counter counter, std::uint64_t original = 0);
  bool select_srq(const wire::Packet& request);
  void answer_duplicate(const wire::Packet& request);
  void report_gap();

  void reject(const Rejection& rejection);
  void fail(const Rejection& rejection, bool used_receive);
  void queue_nak(wire::Psn psn, wire::Syndrome syndrome);
  void on_read_failure(const ResponderResources::Failure& failure, FrameBatch& batch);
  void emit(const Acknowledgement& acknowledgement, FrameBatch& batch) const;

  QpContext& qp_;
  wire::Psn expected_;
  std::uint32_t msn_ = 0;
  InboundMessage message_;
  ResponderResources replies_;

  std::optional<Acknowledgement> nak_;
  wire::Psn ack_psn_;
  bool ack_due_ = false;
  /// The last request that was executed has a response of its own.
  bool fetched_last_ = false;
  /// After one NAK the responder is silent about later PSNs, until the expected one arrives.
  bool awaiting_retry_ = false;
  /// This responder failed the QP, and still has to tell the peer.
  bool failed_qp_ = false;
};

}  // namespace rocemu::transport
