// The half of a QP that turns send work into packets. It exists from RTS until an error or a reset.
#pragma once

#include "emulator/transport/frame_batch.hpp"
#include "emulator/transport/qp_context.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class Requester {
 public:
  virtual ~Requester() = default;

  /// Adds packets until the batch is full or nothing more may be sent.
  virtual void transmit(FrameBatch& batch, Time now) = 0;
  /// The PSN of the next packet.
  virtual wire::Psn next_psn() const = 0;

  // Only a reliable requester gets responses and runs timers.
  virtual void receive(const wire::Packet& /*response*/, Time /*now*/) {}
  /// The frames that were passed to `receive` are about to be reused.
  virtual void end_burst() {}
  virtual Time deadline() const { return kNever; }
  virtual void expire() {}
};

/// Which packets of a send or write to emit.
struct DataRun {
  wire::Psn psn;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// Derives each packet from the work and its index alone, so a retry only has to ask again.
/// Returns how many were emitted; if that is fewer than asked, `work.failure` says why.
std::uint32_t emit_data_packets(const QpContext& qp, SendWork& work, const wire::Route& route, DataRun run,
                                FrameBatch& batch);

}  // namespace rocemu::transport
