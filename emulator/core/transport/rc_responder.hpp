// The responder of RC and XRC: executes each request once and in order, and answers it.
#pragma once

#include <optional>

#include "emulator/core/transport/inbound_message.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "emulator/core/transport/responder.hpp"
#include "emulator/core/transport/responder_resources.hpp"

namespace rocemu::transport {

/// Answers are only noted during a burst and built afterwards. So one ACK serves a whole burst, and
/// no answer leaves before the payload that it acknowledges is in memory.
class RcResponder final : public Responder {
 public:
  explicit RcResponder(QpContext& qp);

  ReceiveVerdict receive(const wire::Packet& request, std::optional<RejectionCause> forced) override;
  std::size_t receive_predicted(std::span<const wire::Packet> requests) override;
  void end_burst() override;
  ResponderView view() const override;
  void transmit(FrameBatch& batch) override;
  bool owes_response() const override { return nak_ || ack_due_ || rd_atomics_.has_pending(); }
  bool owes_acknowledgement() const override { return owes_response() && !rd_atomics_.has_pending_read(); }
  void announce() override { ack_due_ = true; }
  void stop() override;

 private:
  using Outcome = std::optional<Rejection>;

  struct Acknowledgement {
    wire::Psn psn;
    wire::Aeth aeth;
  };

  memory::SgList remote_access(const abi::Sge& range, abi::Flags<abi::Access> rights) const {
    return memory::remote_access(range, rights, serial_);
  }

  std::size_t execute_predicted_data(std::span<const wire::Packet> requests);
  std::size_t execute_predicted_reads(std::span<const wire::Packet> requests);
  std::size_t execute_predicted_atomics(std::span<const wire::Packet> requests);

  Outcome execute(const wire::Packet& request);
  Outcome execute_data(const wire::Packet& request);
  Outcome execute_read(const wire::Packet& request);
  Outcome execute_atomic(const wire::Packet& request);
  Outcome execute_atomic_write(const wire::Packet& request);
  Outcome execute_flush(const wire::Packet& request);
  /// `ahead` counts the requests that have been admitted and not yet accepted.
  Outcome admit_rd_atomic(const wire::Packet& request, abi::Flags<abi::Access> rights,
                          std::size_t ahead = 0) const;
  void accept_rd_atomic(const wire::Packet& request, Counter counter, std::uint64_t original = 0);
  bool select_srq(const wire::Packet& request);
  /// False if the request is too old for its response to be on record.
  bool answer_duplicate(const wire::Packet& request);
  void report_gap();

  /// Fails the QP and queues the NAK. `at_hand` is the packet that is being received, or null. Returns the
  /// counter under which the request is dropped.
  [[nodiscard]] Counter fail(const Rejection& rejection, bool used_receive, const wire::Packet* at_hand);
  void queue_rnr_nak(wire::Psn psn);
  void queue_nak(wire::Psn psn, wire::Syndrome syndrome);
  void on_read_failure(const ResponderResources::ReadFailure& failure, FrameBatch& batch);
  void emit(const Acknowledgement& acknowledgement, FrameBatch& batch) const;

  QpStateMachine& state_;
  const QpPath& path_;
  QpDiagnostics& diagnostics_;
  memory::QpSerial serial_;

  wire::Psn expected_;
  std::uint32_t msn_ = 0;
  RequestTarget target_;
  InboundMessage message_;
  ResponderResources rd_atomics_;

  std::optional<Acknowledgement> nak_;
  wire::Psn ack_psn_;
  bool ack_due_ = false;
  /// The last request that was executed has a response of its own.
  bool last_was_rd_atomic_ = false;
  /// After one NAK the responder is silent about later PSNs, until the expected one arrives.
  bool awaiting_retry_ = false;
  /// This responder failed the QP, and still has to tell the peer.
  bool failed_qp_ = false;
  bool was_rnr_nak_forced_ = false;
};

}  // namespace rocemu::transport
