// The half of a QP that executes the peer's requests. It exists from RTR until a reset.
#pragma once

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

/// A responder's state, for reports.
struct ResponderView {
  wire::Psn expected_psn{};
  std::uint32_t msn = 0;
  bool is_in_message = false;
  /// It has sent a NAK, and is silent until the expected PSN comes.
  bool awaits_retry = false;
  std::size_t unanswered_rd_atomics = 0;
};

class Responder {
 public:
  virtual ~Responder() = default;

  virtual void receive(const wire::Packet& request) = 0;
  /// The frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  virtual ResponderView view() const = 0;

  // Only a reliable responder ever answers.
  virtual void transmit(FrameBatch& /*batch*/) {}
  virtual bool owes_response() const { return false; }
  /// True if there are answers to send, and none of them has to read memory.
  virtual bool owes_acknowledgement() const { return false; }
  /// Sends a packet if it can, which shows the peer the QP's path and its migration state.
  virtual void announce() {}
  /// The QP has entered the error state.
  virtual void stop() {}
};

}  // namespace rocemu::transport
