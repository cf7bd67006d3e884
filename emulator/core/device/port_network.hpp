// The little that a device knows about the network beyond one of its ports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "emulator/core/transport/rejection.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::device {

/// The fabric implements this interface, so that the core does not depend on fault rules or on the switch.
class PortNetwork {
 public:
  virtual ~PortNetwork() = default;

  // A forced NAK is the only fault that the device carries out itself, since it changes a responder's state.
  virtual bool forces_naks() const = 0;
  /// Asked once for each request that its responder is about to execute, while `forces_naks` is true.
  virtual std::optional<transport::RejectionCause> forced_nak(const wire::Packet& request) = 0;
  /// Fault rules identify a QP by the order of creation. The device tells only its first port's network.
  virtual void note_new_qp(wire::Qpn qpn) = 0;

  // A diagnosis asks these, to see whether the network's delay explains a timeout.
  virtual bool has_fault_rules() const = 0;
  virtual bool has_finite_queue() const = 0;
  /// The frames that rules or the switch's queue hold back at this port, in either direction.
  virtual std::size_t held_frames() const = 0;
  virtual Time holds_frames_until() const = 0;

  // `OverdueQps` asks these on the built-in switch, from any thread. A port handles frames in the order in
  // which the switch has forwarded them to it.
  virtual std::uint64_t frames_forwarded() const = 0;
  virtual std::uint64_t frames_handled() const = 0;
};

}  // namespace rocemu::device
