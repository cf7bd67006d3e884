// Builds the request packets of send WQEs. Each packet is derived from the WQE and its own index alone, so a
// retry only has to ask for it again.
#pragma once

#include <cstdint>
#include <optional>

#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/qp_path.hpp"
#include "emulator/core/transport/send_wqe.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::transport {

/// Consecutive packets of a send or write, from the packet with the index `first` and the PSN `psn`.
struct DataRun {
  wire::Psn psn;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

/// The opcode of the one request packet of a read, an atomic, an atomic write or a flush.
wire::Opcode rd_atomic_opcode(wire::Service service, abi::SendOpcode opcode);

/// Lasts until the batch is next filled, so that what all its packets share is set only once.
class RequestBuilder {
 public:
  RequestBuilder(const memory::Pd& pd, const QpPath& path, FrameBatch& batch);

  FrameBatch& batch() const { return batch_; }
  /// For UD. The packets of a connected QP go to the end of its path.
  void address_to(const wire::Route& route, wire::Qpn dest_qp, wire::Deth deth);

  /// Drafts packets of a send or write into the batch, and returns how many. If that is fewer than
  /// `run.count`, `wqe.failure` says why.
  std::uint32_t draft(SendWqe& wqe, DataRun run);
  /// The same for a message that fits one packet. False if the WQE has failed.
  bool draft_only_packet(SendWqe& wqe, wire::Psn psn);
  /// Adds the request of a read, an atomic, an atomic write or a flush. The first `received` bytes of a read
  /// are not asked for again. False if the WQE has failed.
  bool add_rd_atomic(SendWqe& wqe, wire::Psn psn, std::uint32_t received);

 private:
  void start_message(const SendWqe& wqe);
  wire::FrameDraft start_packet(const SendWqe& wqe, wire::Position position, std::uint32_t size);
  bool add_draft(SendWqe& wqe, const wire::FrameDraft& frame, std::uint32_t offset);

  const memory::Pd& pd_;
  FrameBatch& batch_;
  wire::Service service_;
  std::uint32_t mtu_;
  bool is_reliable_ = service_ == wire::Service::kRc || service_ == wire::Service::kXrc;
  wire::HeaderTemplate outer_;
  wire::TransportHeaders headers_;
  /// A one-packet message of this turn. Those that follow it with the same opcode, solicited flag and length
  /// copy its headers.
  struct Model {
    abi::SendOpcode opcode{};
    bool is_solicited = false;
    wire::FrameDraft frame;
  };
  std::optional<Model> model_;
};

}  // namespace rocemu::transport
