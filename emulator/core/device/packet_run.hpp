// Consecutive received packets for one QP, which it is given together.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "emulator/core/transport/frame_batch.hpp"
#include "wire/packet.hpp"
#include "wire/parse_alike.hpp"

namespace rocemu::device {

/// Frames are parsed straight into their place behind the run, so that a packet is never copied to join it.
class PacketRun {
 public:
  /// The packet that was parsed last, and has not joined the run.
  const wire::Packet& parsed() const { return packets_[end_]; }

  /// At most `kBurstSize` packets may be kept between two calls of `clear`.
  std::optional<wire::ParseError> parse(Bytes frame) {
    frame_ = frame;
    if (end_ > first_ && wire::parse_alike(last_frame_, packets_[end_ - 1], frame, packets_[end_]))
      return std::nullopt;
    return wire::parse(frame, packets_[end_]);
  }
  /// Adds the parsed packet to the run.
  void keep() {
    last_frame_ = frame_;
    ++end_;
  }
  /// Returns the run, and starts the next. The parsed packet stays.
  std::span<const wire::Packet> take() {
    const std::size_t first = std::exchange(first_, end_);
    return std::span{packets_}.first(end_).subspan(first);
  }
  void clear() { first_ = end_ = 0; }

 private:
  std::array<wire::Packet, transport::kBurstSize> packets_;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  Bytes frame_;
  /// That of the run's last packet.
  Bytes last_frame_;
};

}  // namespace rocemu::device
