// The predicted path of the responders: one-packet sends and writes, placed with one memory access.
#pragma once

#include <boost/container/static_vector.hpp>
#include <span>

#include "emulator/core/memory/dma_batch.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_diagnostics.hpp"
#include "emulator/core/transport/request_target.hpp"

namespace rocemu::transport {

/// Adding a message changes nothing outside this object, and not even its receive is taken until its payload
/// is in memory. So this class never reports a fault. It declines the message, and the general path then
/// meets that fault in the state in which it would have met it anyway.
class WholeMessageBatch {
 public:
  /// The target must not hold a receive.
  WholeMessageBatch(RequestTarget& target, QpDiagnostics& diagnostics);

  // These return false if they decline. Nothing more may be added then. The packets must outlive the batch.

  /// For a write whose length is right, on a QP that allows writes.
  bool add_write(const wire::Packet& packet, memory::QpSerial qp);
  /// `pieces` are what the send puts into its receive.
  bool add_send(const wire::Packet& packet, std::span<const Bytes> pieces);

  /// Places the messages and completes them, up to the first whose memory cannot be reached. Returns how many
  /// have completed.
  std::size_t place();

 private:
  /// The totals up to and including one message.
  struct Totals {
    std::size_t bytes = 0;
    std::uint32_t writes = 0;
    std::uint32_t receives = 0;
  };
  struct PlannedCqe {
    const wire::Packet* packet = nullptr;
    std::uint32_t tag = 0;
  };

  bool peek_receive(const wire::Packet& packet);
  bool end_message();

  RequestTarget& target_;
  QpDiagnostics& diagnostics_;
  std::size_t most_receives_;
  std::uint32_t write_count_ = 0;
  RecvWqe receive_;
  memory::DmaBatch<Bytes, 3 * kBurstSize> writes_;
  boost::container::static_vector<Totals, kBurstSize> messages_;
  boost::container::static_vector<PlannedCqe, kBurstSize> cqes_;
};

}  // namespace rocemu::transport
