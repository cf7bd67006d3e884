// DCQCN's notification point: answers packets that a switch has marked with congestion notification packets.
#pragma once

#include <optional>

#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::transport {

class CnpSender {
 public:
  /// Queues a CNP for the packet's sender, unless the last one is too recent.
  void on_marked_packet(const wire::Packet& packet, const QpPath& path, Time now);
  /// False if no CNP is queued, or the batch has no room for it.
  bool transmit(FrameBatch& batch, std::uint16_t pkey);
  void cancel() { pending_.reset(); }

 private:
  struct PendingCnp {
    wire::Route route;
    wire::Qpn dest_qp;
  };

  std::optional<PendingCnp> pending_;
  Time next_allowed_{};
};

}  // namespace rocemu::transport
