// An Ethernet port that moves frames in bursts and never blocks.
#pragma once

#include <span>

#include "wire/bytes.hpp"

namespace rocemu::net {

class Port {
 public:
  virtual ~Port() = default;

  /// Frames that have arrived. They stay valid until the next call.
  virtual std::span<const Bytes> receive() = 0;

  /// Buffers of at least `wire::kMaxFrameSize` bytes. Few or none means back-pressure: ask again later.
  virtual std::span<MutableBytes> transmit_buffers() = 0;
  /// True while the whole network is held up, answers included. The devices' clock then stands still, or
  /// they would take the wait for a loss.
  virtual bool holds_network() const { return false; }
  /// Sends the first of those buffers, each of which the caller has shrunk to its frame.
  virtual void transmit(std::span<const MutableBytes> frames) = 0;
};

}  // namespace rocemu::net
