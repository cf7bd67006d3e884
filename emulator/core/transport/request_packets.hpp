// Builds the request packets of a send WQE. Each packet is derived from the WQE and its own index alone, so a
// retry only has to ask for it again.
#pragma once

#include <cstdint>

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

/// Where one UD send goes. The packets of a connected QP go to the end of its path.
struct DatagramAddress {
  wire::Route route;
  wire::Qpn dest_qp{};
  wire::Deth deth{};
};

/// Drafts packets of a send or write into the batch, and returns how many. If that is fewer than `run.count`,
/// `wqe.failure` says why.
std::uint32_t draft_data_packets(SendWqe& wqe, const memory::Pd& pd, const QpPath& path, DataRun run,
                                 FrameBatch& batch, const DatagramAddress* datagram = nullptr);

/// The opcode of the one request packet of a read, an atomic, an atomic write or a flush.
wire::Opcode rd_atomic_opcode(wire::Service service, abi::SendOpcode opcode);

/// Adds that packet. The first `received` bytes of a read are not asked for again. False if the WQE has
/// failed.
bool add_rd_atomic_request(SendWqe& wqe, const memory::Pd& pd, const QpPath& path, wire::Psn psn,
                           std::uint32_t received, FrameBatch& batch);

}  // namespace rocemu::transport
