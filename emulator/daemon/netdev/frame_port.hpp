// An Ethernet port that moves frames in bursts and never blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::netdev {

/// How a sleeping engine learns that a frame has arrived.
struct RxNotification {
  enum class Kind : std::uint8_t {
    /// Frames come only from the daemon's own devices.
    kNotNeeded,
    /// The descriptor signals an edge for each arrival.
    kOnArrival,
    /// The descriptor is readable while frames are waiting.
    kWhileReadable,
    /// The port has to be polled.
    kPolled,
  };
  Kind kind = Kind::kNotNeeded;
  int descriptor = -1;
};

class FramePort {
 public:
  virtual ~FramePort() = default;

  /// Returns the frames that have arrived. They stay valid until the next call.
  virtual std::span<const Bytes> receive() = 0;

  /// Returns buffers of one size, which fits the port's largest frame. Under back-pressure there are few or
  /// none, and the caller asks again later.
  virtual std::span<MutableBytes> transmit_buffers() = 0;
  /// Sends the first of those buffers, each of which the caller has shrunk to its frame. A buffer that is
  /// shrunk to nothing is skipped. The caller must leave all the other buffers at their full size.
  virtual void transmit(std::span<const MutableBytes> frames) = 0;

  /// How many buffers of the port's pool hold a frame, or wait in a NIC for one.
  virtual std::size_t buffers_in_use() const { return 0; }

  virtual RxNotification rx_notification() const { return {}; }
  /// The engine calls this on every turn, and no later than `next_deadline`.
  virtual void tick(Time /*now*/) {}
  virtual Time next_deadline() const { return kNever; }
};

}  // namespace rocemu::netdev
