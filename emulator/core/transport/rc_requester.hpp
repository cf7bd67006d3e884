// The requester of RC and XRC: a send window, acknowledgements, and go-back-N recovery.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "emulator/core/transport/credits.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/requester.hpp"
#include "emulator/core/transport/staged_payload.hpp"

namespace rocemu::transport {

/// Packets are numbered from the QP's first PSN, and always  unacked <= next <= sent.
/// A retry sets `next` back to `unacked`; nothing else is saved for it.
class RcRequester final : public Requester {
 public:
  /// New requests wait while this many PSNs are unacknowledged.
  static constexpr std::uint64_t kWindow = SendQueue::kMaxInProgress;

  explicit RcRequester(QpContext& qp);

  bool transmit(FrameBatch& batch, Time now) override;
  RequesterView view() const override;
  ReceiveVerdict receive(const wire::Packet& response, Time now) override;
  void end_burst() override;
  Time deadline() const override { return deadline_; }
  bool awaits_response() const override { return waiting_ == Waiting::kForResponse; }
  void expire() override;
  void postpone_timeout(Time now) override;
  std::uint64_t outstanding_packets() const override { return sent_ - unacked_; }
  bool is_drained() const override { return sq_.size() == 0 || !has_started(sq_[0]); }
  void on_new_path() override;

 private:
  enum class Waiting : std::uint8_t { kForNothing, kForResponse, kForReceiver };

  const abi::QpAttributes& attributes() const { return state_.attributes(); }
  wire::Psn psn_of(std::uint64_t packet) const { return first_psn_ + packet; }
  SendWqe& oldest() { return sq_[0]; }

  bool has_started(const SendWqe& wqe) const { return wqe.first_packet < sent_; }

  // Sending.
  SendWqe* next_sendable();
  bool take_new_wqe();
  bool may_start(SendWqe& wqe) const;
  bool is_probe(const SendWqe& wqe) const;
  std::uint64_t sendable_end(const SendWqe& wqe) const;
  bool waits_for_credits(const SendWqe& wqe);
  /// False if it has added no packet.
  bool emit(SendWqe& wqe, FrameBatch& batch);
  std::uint64_t emit_data(SendWqe& wqe, FrameBatch& batch);
  std::uint64_t emit_rd_atomic(SendWqe& wqe, FrameBatch& batch);
  /// Undoes the packets that were drafted from the one whose payload could not be read.
  void take_back(const PayloadReadFailure& unread, std::uint64_t sent_before);
  void report_local_failure();

  // Responses and recovery.
  void on_acknowledge(wire::Syndrome syndrome, std::uint64_t packet);
  void on_nak(wire::NakCode code, std::uint64_t packet);
  void on_receiver_not_ready(std::uint8_t timer, std::uint64_t packet);
  void on_rd_atomic_response(const wire::Packet& response);
  void accept_read_response(const wire::Packet& response);
  void accept_atomic_response(const wire::Packet& response);
  bool acknowledge_before(std::uint64_t packet);
  void advance_to(std::uint64_t packet);
  void on_implicit_nak();
  void retry(std::string_view cause);
  void rewind();
  void refill_retries();
  void restart_timer();
  Time ack_timeout() const;
  void fail_oldest(abi::WcStatus status, std::string reason);

  QpStateMachine& state_;
  QpPath& path_;
  SendQueue& sq_;
  QpDiagnostics& diagnostics_;
  memory::QpSerial serial_;

  wire::Psn first_psn_;
  std::uint64_t unacked_ = 0;
  std::uint64_t next_ = 0;
  std::uint64_t sent_ = 0;
  /// One past the packets of all the WQEs that have been taken.
  std::uint64_t assigned_ = 0;
  /// The position in the SQ of the WQE that holds `next_`.
  std::size_t cursor_ = 0;
  unsigned rd_atomics_outstanding_ = 0;
  std::uint32_t largest_delivered_ = 0;
  Credits credits_;

  unsigned retries_left_;
  unsigned rnr_retries_left_;
  /// How often the oldest unacknowledged packet has been sent, and since when it has been the oldest.
  unsigned attempts_ = 0;
  Time waiting_since_{};
  unsigned timeouts_in_a_row_ = 0;
  /// Set from a retry until the next progress. Responses that were already on their way show the same gap,
  /// and must not cause another retry.
  bool recovering_ = false;
  /// The packet that the last RNR NAK named.
  std::optional<std::uint64_t> rnr_nak_packet_;
  Waiting waiting_ = Waiting::kForNothing;
  Time deadline_ = kNever;
  Time now_{};

  /// The payload of read responses for the oldest WQE.
  StagedPayload staged_;
};

}  // namespace rocemu::transport
