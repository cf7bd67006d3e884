// The half of a QP that executes the peer's requests. It exists from RTR until a reset.
#pragma once

#include "emulator/transport/frame_batch.hpp"
#include "emulator/transport/qp_context.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

class Responder {
 public:
  virtual ~Responder() = default;

  virtual void receive(const wire::Packet& request) = 0;
  /// The frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  virtual wire::Psn expected_psn() const = 0;

  // Only a reliable responder ever answers.
  virtual void transmit(FrameBatch& /*batch*/) {}
  /// True if there are answers to send, and none of them has to read memory.
  virtual bool owes_acknowledgement() const { return false; }
  /// Sends a packet if it can, which shows the peer the QP's path and its migration state.
  virtual void announce() {}
  /// The QP has entered the error state.
  virtual void stop() {}
};

}  // namespace rocemu::transport
