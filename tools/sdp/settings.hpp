// What one side of an SDP stream chooses for itself, and the memory that it works in.
#pragma once

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::clients::sdp {

// The sizes of a receive buffer include the BSDH.
inline constexpr std::uint32_t kSmallestBuffer = 64;
inline constexpr std::uint32_t kLargestBuffer = 64 << 10;
inline constexpr std::uint32_t kReadDepth = 4;

struct StreamSettings {
  std::uint32_t buffer_size = 32 << 10;
  /// The size to which the peer may have the receive buffers grow.
  std::uint32_t max_buffer_size = kLargestBuffer;
  /// Without zero copy, a side sends no SrcAvail and answers each with SendSm.
  bool uses_zero_copy = true;
  /// The fewest bytes that are worth a SrcAvail. At least 2.
  std::uint32_t zero_copy_threshold = 64 << 10;
  /// How long a SrcAvail may go without progress before it is cancelled.
  Time cancel_after = std::chrono::seconds{1};
  /// How long the peer may take to answer a SrcAvailCancel.
  Time answer_timeout = std::chrono::seconds{30};
  Time keepalive = std::chrono::hours{2};
};

/// Registered memory, which must outlive the stream.
struct StreamMemory {
  /// Divided into receive buffers of `max_buffer_size`. With fewer than five, a side looks to its peer as if
  /// its reader had stalled, and two such sides can wait for each other.
  MutableBytes receives;
  /// Where RDMA reads put the peer's bytes. At least `2 * kReadDepth` bytes.
  MutableBytes reads;
  /// Holds the outgoing bytes. The peer reads them at their own addresses, with `outgoing_rkey`.
  MutableBytes outgoing;
  std::uint32_t outgoing_rkey = 0;
};

}  // namespace rocemu::clients::sdp
