// The half of a QP that turns send work into packets. It exists from RTS until an error or a reset.
#pragma once

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_context.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

/// A requester's state, for reports. An unreliable one has only its next PSN.
struct RequesterView {
  wire::Psn next_psn{};
  wire::Psn unacknowledged_psn = next_psn;
  std::uint64_t acknowledged_packets = 0;
  std::uint64_t outstanding_packets = 0;
  /// The largest payload that is known to have passed, in either direction.
  std::uint32_t largest_passed = 0;
  unsigned outstanding_rd_atomics = 0;
  /// How often the oldest unacknowledged packet has been sent, and since when it has been the oldest.
  unsigned attempts = 0;
  Time waiting_since{};
  unsigned retries_left = 0;
  unsigned rnr_retries_left = 0;
  /// That packet has had an RNR NAK.
  bool is_refused_for_receive = false;
  /// Which of its two timers runs until the deadline.
  bool waits_for_receiver = false;
  Time deadline = kNever;
  std::optional<std::uint64_t> credits{};
};

class Requester {
 public:
  virtual ~Requester() = default;

  /// Adds packets until the batch is full or nothing more may be sent.
  virtual void transmit(FrameBatch& batch, Time now) = 0;
  virtual RequesterView view() const = 0;

  /// No work has begun and is still to complete.
  virtual bool is_drained() const = 0;

  // Only a reliable requester gets responses and runs timers.
  virtual void receive(const wire::Packet& /*response*/, Time /*now*/) {}
  /// The frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  virtual Time deadline() const { return kNever; }
  /// Whether that is the deadline of an ACK timeout, and not the end of an RNR delay.
  virtual bool awaits_response() const { return false; }
  virtual void expire() {}
  /// The response is known to be on its way, so the ACK timer starts again.
  virtual void postpone_timeout(Time /*now*/) {}
  /// Those that have been sent or asked for, and are not yet acknowledged or received.
  virtual std::uint64_t outstanding_packets() const { return 0; }
  /// The path or the retry counts are new, so it starts afresh with what is unacknowledged.
  virtual void on_new_path() {}
};

/// Which packets of a send or write to emit.
struct DataRun {
  wire::Psn psn;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// Derives each packet from the work and its index alone, so a retry only has to ask again.
/// Returns how many were drafted; if that is fewer than asked, `wqe.failure` says why.
std::uint32_t draft_data_packets(const QpContext& qp, SendWqe& wqe, const wire::Route& route, DataRun run,
                                 FrameBatch& batch);

/// The one request of a read, an atomic or a flush. `received` bytes of a read are not asked for again. False
/// if the work has failed.
bool emit_rd_atomic_request(const QpContext& qp, SendWqe& wqe, wire::Psn psn, std::uint32_t received,
                            FrameBatch& batch);

/// Does and completes the oldest work, which is a bind or an invalidation, unless it fails. `budget` counts
/// down through a turn, since these fill no batch. False if the requester must stop.
bool do_local_work(QpContext& qp, std::size_t& budget);

}  // namespace rocemu::transport
