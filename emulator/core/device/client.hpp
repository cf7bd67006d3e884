// What a device needs from the program that opened it.
#pragma once

#include <memory>

#include "emulator/abi/ring.hpp"
#include "emulator/core/device/sizing.hpp"
#include "emulator/core/memory/address_space.hpp"
#include "emulator/core/transport/event_sink.hpp"

namespace rocemu::device {

/// Memory for one ring that both sides can reach. It is given back when this is destroyed.
class RingMemory {
 public:
  virtual ~RingMemory() = default;

  virtual std::byte* data() const = 0;
  virtual abi::RingLocation location() const = 0;
};

class Client : public transport::EventSink {
 public:
  virtual memory::AddressSpace& address_space() = 0;
  /// A raw packet QP can read and forge the traffic of every client.
  virtual bool may_use_raw_packets() const { return true; }
  virtual Sizing sizing() const { return Sizing::kRounded; }
  /// The memory is aligned to a cache line, and its ring header is zeroed. Throws `ErrnoError` if there is no
  /// memory.
  virtual std::unique_ptr<RingMemory> allocate_ring(std::size_t bytes) = 0;
};

}  // namespace rocemu::device
