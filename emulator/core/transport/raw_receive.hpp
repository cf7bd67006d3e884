// The receiving half of a raw packet QP, and of a WQ. Each frame fills one receive.
#pragma once

#include <span>

#include "emulator/core/transport/qp_context.hpp"
#include "wire/frame_layout.hpp"

namespace rocemu::transport {

/// A frame that a flow rule has steered to a QP.
struct SteeredFrame {
  wire::FrameLayout layout;
  std::uint32_t flow_tag = 0;
};

/// Places up to `kBurstSize` frames with one memory access, and completes their receives. A receive that
/// gives no access fails the QP, which the caller must then flush.
void receive_raw_frames(QpContext& qp, std::span<const SteeredFrame> frames, LocalPort& port);

}  // namespace rocemu::transport
