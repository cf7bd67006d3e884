// The requester of RC and XRC: a send window, acknowledgements, and go-back-N recovery.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "emulator/core/transport/adaptive_recovery.hpp"
#include "emulator/core/transport/credits.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/request_packets.hpp"
#include "emulator/core/transport/requester.hpp"
#include "emulator/core/transport/staged_payload.hpp"

namespace rocemu::transport {

/// Packets are numbered from the QP's first PSN, and always  unacked <= next <= sent.
/// A retry sets `next` back to `unacked`; nothing else is saved for it.
class RcRequester final : public Requester {
 public:
  explicit RcRequester(QpContext& qp);

  bool transmit(FrameBatch& batch, Time now) override;
  RequesterView view() const override;
  ReceiveVerdict receive(const wire::Packet& response, Time now) override;
  std::size_t receive_predicted(std::span<const wire::Packet> responses, Time now) override;
  void end_burst() override;
  Time deadline() const override { return std::min(deadline_, probe_at_); }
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
  /// How many more PSNs may be in flight.
  std::uint64_t room_in_window() const;
  void transmit_predicted(RequestBuilder& builder);
  SendWqe* next_sendable();
  SendWqe* take_new_wqe();
  bool may_start(SendWqe& wqe) const;
  bool is_probe(const SendWqe& wqe) const;
  std::uint64_t sendable_end(const SendWqe& wqe) const;
  bool waits_for_credits(const SendWqe& wqe);
  /// False if it has added no packet.
  bool emit(SendWqe& wqe, RequestBuilder& builder);
  std::uint64_t emit_data(SendWqe& wqe, RequestBuilder& builder);
  std::uint64_t emit_rd_atomic(SendWqe& wqe, RequestBuilder& builder);
  /// Undoes the packets that were drafted from the one whose payload could not be read.
  void take_back(const PayloadReadFailure& unread, std::uint64_t sent_before);
  void move_next_to(std::uint64_t packet);
  void report_local_failure();

  // Responses and recovery.
  void on_acknowledge(wire::Syndrome syndrome, std::uint64_t packet);
  void on_nak(wire::NakCode code, std::uint64_t packet);
  void on_receiver_not_ready(std::uint8_t timer, std::uint64_t packet);
  void wait_for_receiver(Time delay);
  void on_rd_atomic_response(const wire::Packet& response);
  void accept_read_response(const wire::Packet& response);
  void accept_atomic_response(const wire::Packet& response);
  /// The bytes that a response brings for the WQE with the packet `packet`, if it completes that WQE.
  std::optional<Bytes> predicted_data(const wire::Packet& response, const SendWqe& wqe,
                                      std::uint64_t packet) const;
  bool acknowledge_before(std::uint64_t packet);
  /// Acknowledges packets of the oldest WQE. `note_progress` must follow, once for any number of these calls.
  void advance_to(std::uint64_t packet);
  void note_progress(std::uint64_t from);
  void follow_progress(AdaptiveRecovery& adaptive, std::uint64_t from);
  void send_loss_probe();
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
  /// Empty with classic recovery. Probes leave the ACK timer and the retry count alone, so a QP fails at the
  /// same time with either.
  std::optional<AdaptiveRecovery> adaptive_;
  Time probe_at_ = kNever;

  /// The payload of read responses for the oldest WQE.
  StagedPayload staged_;
};

}  // namespace rocemu::transport
