// The half of a QP that executes the peer's requests. It exists from RTR until a reset.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_state_machine.hpp"
#include "emulator/core/transport/receive_verdict.hpp"
#include "emulator/core/transport/request_target.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

/// A responder's state, for reports.
struct ResponderView {
  wire::Psn expected_psn{};
  std::uint32_t msn = 0;
  bool is_in_message = false;
  /// It has taken a receive WQE that it has not yet completed.
  bool holds_receive = false;
  /// It has sent a NAK, and is silent until the expected PSN comes.
  bool awaits_retry = false;
  /// A fault rule has caused its last RNR NAK.
  bool was_rnr_nak_forced = false;
  std::size_t unanswered_rd_atomics = 0;
};

class Responder {
 public:
  virtual ~Responder() = default;

  /// With `forced`, a reliable responder rejects the request that it expects, for that cause.
  virtual ReceiveVerdict receive(const wire::Packet& request, std::optional<RejectionCause> forced) = 0;
  /// The predicted path. It is given one-packet requests that the QP has admitted, and executes as many of
  /// the leading ones as it can with the outcome that `receive` would give them. Returns how many.
  virtual std::size_t receive_predicted(std::span<const wire::Packet> requests) = 0;
  /// Places staged payload, since the frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  /// The QP has entered ERR. The responder flushes the receive that it holds.
  virtual void stop() {}
  virtual ResponderView view() const = 0;

  // Only a reliable responder ever answers.

  virtual void transmit(FrameBatch& /*batch*/) {}
  virtual bool owes_response() const { return false; }
  /// True if there are responses to send, and none of them has to read memory.
  virtual bool owes_acknowledgement() const { return false; }
  /// Queues an ACK, which shows the peer the QP's path and its migration state.
  virtual void announce() {}
};

/// What UC and UD do about a rejection. They drop the packet, and tell the program only if its receive is at
/// fault. `at_hand` is the packet that is being received, or null.
ReceiveVerdict reject_unreliably(const Rejection& rejection, const wire::Packet* at_hand,
                                 QpStateMachine& state, RequestTarget& target);

}  // namespace rocemu::transport
