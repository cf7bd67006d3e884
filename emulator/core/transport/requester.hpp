// The half of a QP that turns send WQEs into packets. It exists from RTS until an error or a reset.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/receive_verdict.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

/// Binds and invalidations add no frame to the batch, so this is what bounds a turn that is full of them.
inline constexpr std::size_t kMaxLocalWqesPerTurn = kBurstSize;

/// A requester's state, for reports. An unreliable requester has only its next PSN.
struct RequesterView {
  wire::Psn next_psn{};
  wire::Psn unacknowledged_psn = next_psn;
  std::uint64_t acknowledged_packets = 0;
  std::uint64_t outstanding_packets = 0;
  /// The largest payload that is known to have crossed the network, in either direction.
  std::uint32_t largest_delivered = 0;
  unsigned outstanding_rd_atomics = 0;
  /// How often the oldest unacknowledged packet has been sent, and since when it has been the oldest.
  unsigned attempts = 0;
  Time waiting_since{};
  unsigned retries_left = 0;
  unsigned rnr_retries_left = 0;
  /// The oldest unacknowledged packet has been answered with an RNR NAK.
  bool has_had_rnr_nak = false;
  /// The deadline ends an RNR delay or the pause before a credit probe. Otherwise it is the ACK timer's.
  bool waits_for_receiver = false;
  Time deadline = kNever;
  std::optional<std::uint64_t> credits{};
};

class Requester {
 public:
  virtual ~Requester() = default;

  /// Adds packets until the batch is full or nothing more may be sent. True if it has stopped at
  /// `kMaxLocalWqesPerTurn`, and so needs another turn although the batch has room.
  [[nodiscard]] virtual bool transmit(FrameBatch& batch, Time now) = 0;
  virtual RequesterView view() const = 0;
  /// True if no WQE has started and is still to complete.
  virtual bool is_drained() const = 0;

  // Only a reliable requester gets responses and runs timers.

  virtual ReceiveVerdict receive(const wire::Packet& /*response*/, Time /*now*/) { return {}; }
  /// Like `Responder::receive_predicted`, for responses of one packet.
  virtual std::size_t receive_predicted(std::span<const wire::Packet> /*responses*/, Time /*now*/) {
    return 0;
  }
  /// Places staged payload, since the frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  virtual Time deadline() const { return kNever; }
  /// Whether the deadline is that of an ACK timeout or a loss probe, and not the end of a wait for the
  /// receiver.
  virtual bool awaits_response() const { return false; }
  virtual void expire() {}
  /// Restarts the timer that has run out, because the response is known to be on its way.
  virtual void postpone_timeout(Time /*now*/) {}
  /// The packets that were sent and not yet acknowledged, and the read responses that are still to come.
  virtual std::uint64_t outstanding_packets() const { return 0; }
  /// Sends again whatever is unacknowledged, with full retry counts, because the path or those counts are
  /// new.
  virtual void on_new_path() {}
};

}  // namespace rocemu::transport
