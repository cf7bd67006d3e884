// What a requester or a responder says about a packet that it has been given.
#pragma once

#include <optional>

#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/rejection.hpp"

namespace rocemu::transport {

/// An empty verdict means that the packet was acted on. `QueuePair` counts and logs the drops.
struct [[nodiscard]] ReceiveVerdict {
  /// The counter that names why the packet was dropped.
  std::optional<Counter> drop{};
  /// The details of a UC or UD drop. RC fails its QP instead, and records them in that failure.
  std::optional<Rejection> rejection{};
};

}  // namespace rocemu::transport
