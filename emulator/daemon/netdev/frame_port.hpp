// An Ethernet port that moves frames in bursts and never blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::netdev {

/// How a sleeping engine learns that a frame has come.
struct WakeUp {
  enum class Kind : std::uint8_t {
    /// Frames come only from the engine itself.
    kNeedless,
    kOnArrival,
    kWhileReadable,
    /// The port has to be polled.
    kNone,
  };
  Kind kind = Kind::kNeedless;
  int descriptor = -1;
};

class Port {
 public:
  virtual ~Port() = default;

  /// Frames that have arrived. They stay valid until the next call.
  virtual std::span<const Bytes> receive() = 0;

  /// Buffers for frames of the largest MTU that the port can have. Few or none means back-pressure: ask again
  /// later.
  virtual std::span<MutableBytes> transmit_buffers() = 0;
  /// Sends the first of those buffers, each of which the caller has shrunk to its frame. A buffer that is
  /// shrunk to nothing is skipped.
  virtual void transmit(std::span<const MutableBytes> frames) = 0;

  /// Of its pool, those that hold a frame or wait in a NIC for one.
  virtual std::size_t buffers_in_use() const { return 0; }

  virtual WakeUp wake_up() const { return {}; }
  /// On every turn, and no later than the deadline.
  virtual void tick(Time /*now*/) {}
  virtual Time next_deadline() const { return kNever; }
};

}  // namespace rocemu::netdev
