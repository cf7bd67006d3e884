// A queue pair, as its device sees it. It admits packets and hands them to its requester or its responder,
// creates and destroys those two as its state changes, and flushes its queues when it fails.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "emulator/core/transport/cnp_sender.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "emulator/core/transport/raw_receive.hpp"
#include "emulator/core/transport/receive_verdict.hpp"
#include "emulator/core/transport/requester.hpp"
#include "emulator/core/transport/responder.hpp"
#include "emulator/core/transport/transitions.hpp"

namespace rocemu::transport {

class QueuePair {
 public:
  explicit QueuePair(const QpSetup& setup);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;

  const QpContext& context() const { return qp_; }

  /// Throws `ErrnoError`, and then nothing has changed.
  void modify(AttributeMask mask, const abi::QpAttributes& given);
  abi::QpAttributes query() const;
  // These two are empty for a half that does not exist in the present state.
  std::optional<RequesterView> requester() const {
    return requester_ ? std::optional{requester_->view()} : std::nullopt;
  }
  std::optional<ResponderView> responder() const {
    return responder_ ? std::optional{responder_->view()} : std::nullopt;
  }

  /// Fails the QP if its send ring is corrupt or one of its CQs has overrun, and flushes it if it has failed.
  void check_queues();
  /// Fails the QP as a hardware fault would. Throws `ErrnoError` if the QP is in RESET or ERR.
  void kill();

  /// Whether the packet is the request that a reliable responder is waiting for.
  bool expects(const wire::Packet& packet) const;
  /// Takes a packet whose ICRC is good. Its frame must stay valid until `end_burst`. If the packet is the
  /// expected request, `forced` has it rejected for that cause.
  void receive(const wire::Packet& packet, LocalPort& port, Time now,
               std::optional<RejectionCause> forced = {});
  /// The same for consecutive packets, which is quicker but traces less.
  void receive(std::span<const wire::Packet> packets, LocalPort& port, Time now);
  /// For a raw packet QP or a WQ. The frames are placed when this returns.
  void receive(std::span<const SteeredFrame> frames, LocalPort& port);
  void set_vlan_stripping(bool is_on) { qp_.strips_vlan = is_on; }
  /// Places the payload of the packets that have been received.
  void end_burst();

  /// Adds frames until the batch is full or there is nothing more to send. True if the QP needs another turn.
  bool transmit(FrameBatch& batch, Time now);
  bool owes_response() const { return responder_ && responder_->owes_response(); }
  bool owes_acknowledgement() const { return responder_ && responder_->owes_acknowledgement(); }
  /// Call this only if `owes_acknowledgement`.
  void transmit_acknowledgement(FrameBatch& batch, Time now);

  Time deadline() const { return requester_ ? requester_->deadline() : kNever; }
  bool awaits_response() const { return requester_ && requester_->awaits_response(); }
  // Call these two only once the deadline has passed.
  void expire();
  void postpone_timeout(Time now) { requester_->postpone_timeout(now); }

  bool has_requester() const { return requester_ != nullptr; }
  std::uint64_t outstanding_packets() const { return requester_ ? requester_->outstanding_packets() : 0; }
  /// Tells the QP how long it has waited for its turn, and how many turns other QPs have used meanwhile.
  void note_wait(Time wait, std::uint64_t other_turns) { qp_.path.note_wait(wait, other_turns); }

 private:
  void on_state_change(abi::QpState previous);
  void reset();
  void migrate();
  void announce_path();

  /// The reason to drop a packet before either half sees it. The packet may arm the QP or make it migrate.
  std::optional<Counter> admit(const wire::Packet& packet, const LocalPort& port);
  void place_requests_before(const wire::Packet& packet);
  bool has_overrun_cq() const;
  /// The leading one-packet messages of one direction that `admit` and `dispatch` would simply pass on.
  std::span<const wire::Packet> plain_run(std::span<const wire::Packet> packets, const LocalPort& port) const;
  /// Returns how many of the leading packets the predicted path has taken.
  std::size_t receive_predicted(std::span<const wire::Packet> packets, const LocalPort& port, Time now);
  ReceiveVerdict dispatch(const wire::Packet& packet, Time now, std::optional<RejectionCause> forced);
  void on_first_request();
  void record_drop(Counter reason, const std::optional<Rejection>& rejection, const wire::Packet& packet,
                   LocalPort& port, Time now);
  /// Marks the frames from index `first` on as this QP's, and counts them.
  void note_sent(FrameBatch& batch, std::size_t first, std::size_t bytes_before, Time now);

  /// Call this after anything that may fail the QP or complete a WQE. It acts on a failure that the requester
  /// or the responder has reported, on a CQ that has overrun, and on an SQ that has drained.
  void follow_state();
  void stop();
  void flush_receives();

  QpContext qp_;
  FirstRequestSink& first_requests_;
  std::unique_ptr<Requester> requester_;
  std::unique_ptr<Responder> responder_;
  CnpSender cnps_;
  CqUser send_cq_user_{{}, this};
  CqUser receive_cq_user_{{}, this};
  /// The QP is in ERR, and has stopped its two halves.
  bool is_stopped_ = false;
  bool has_had_request_ = false;
  /// The last packet of this burst was a request.
  bool follows_request_ = false;
  bool has_reported_bad_migration_ = false;
  bool responder_goes_first_ = false;
};

}  // namespace rocemu::transport
