// How a device that runs on a thread of its own gets at state that it shares with other devices.
#pragma once

#include <cstdint>

namespace rocemu::device {

/// A device's turn touches only that device, with two exceptions. It holds a `Barrier::Guard` for each.
class Barrier {
 public:
  enum class Scope : std::uint8_t {
    /// The rdma_cm ids, ports and event channels, which all devices share. Other devices keep running.
    kCmState,
    /// That state, and every other device as well, which stands still and may be read. A diagnosis needs
    /// this.
    kAllDevices,
  };

  class [[nodiscard]] Guard {
   public:
    /// Does nothing if the barrier is null.
    Guard(Barrier* barrier, Scope scope) : barrier_{barrier}, scope_{scope} {
      if (barrier_ != nullptr) barrier_->enter(scope_);
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() {
      if (barrier_ != nullptr) barrier_->leave(scope_);
    }

   private:
    Barrier* barrier_;
    Scope scope_;
  };

  virtual ~Barrier() = default;
  /// Calls may nest, in any order of scopes. While a device waits to enter, another may read it.
  virtual void enter(Scope scope) = 0;
  virtual void leave(Scope scope) = 0;
};

}  // namespace rocemu::device
