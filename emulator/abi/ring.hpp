// Single-producer, single-consumer rings in memory that a client and the daemon share.
//
// Indices run freely and wrap at 2^32. Each side keeps its own index in private memory and only
// publishes it here, so nothing that the other side writes can steer it outside the ring.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>

#include "emulator/abi/qp.hpp"

namespace rocemu::abi {

inline constexpr std::size_t kCacheLine = 64;

inline void prefetch_line_to_write(const std::byte* address) {
#ifdef __x86_64__
  // Compilers emit this only for a chosen processor, although those that lack it ignore it.
  asm("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1);
#endif
}

enum class Arming : std::uint32_t { kDisarmed, kSolicitedOnly, kEveryCompletion };

/// A request for one completion event. Completions before index `from` do not satisfy it.
struct alignas(8) ArmRequest {
  Arming arming = Arming::kDisarmed;
  std::uint32_t from = 0;
};

struct RingHeader {
  alignas(kCacheLine) std::atomic<std::uint32_t> produced;
  /// Only CQ rings use this. The slots of a send or receive ring are freed by their CQEs.
  alignas(kCacheLine) std::atomic<std::uint32_t> consumed;
  /// Only CQ rings use this.
  alignas(kCacheLine) std::atomic<ArmRequest> arm;
  /// Only send rings use this. The daemon writes it, so that posting can check the QP's state with no call.
  std::atomic<QpState> qp_state;
};

static_assert(std::atomic<ArmRequest>::is_always_lock_free);

struct RingShape {
  /// Zero or a power of two.
  std::uint32_t capacity = 0;
  std::uint32_t entry_size = 0;
  /// A work queue has room behind its entries for the `wr_id` of each, which only the client uses. There they
  /// take no memory until they are used, and posting never has to allocate.
  bool has_wr_ids = false;

  constexpr std::size_t wr_ids_offset() const {
    return sizeof(RingHeader) + (std::size_t{capacity} * entry_size);
  }
  constexpr std::size_t bytes() const {
    return wr_ids_offset() + (has_wr_ids ? capacity * sizeof(std::uint64_t) : 0);
  }
};

constexpr std::uint32_t capacity_for(std::uint32_t depth) { return depth == 0 ? 0 : std::bit_ceil(depth); }

/// The size of a send WQE's body, which holds either SGEs or inline data. A whole WQE takes at least two
/// cache lines.
constexpr std::uint32_t send_body_size(const QpCapacity& capacity) {
  constexpr std::uint32_t kUnit = sizeof(Sge);
  constexpr std::uint32_t kLeast = ((2 * kCacheLine) - sizeof(SendWqeHeader)) / kUnit;
  const auto units_for = [](std::uint32_t bytes) { return (bytes + kUnit - 1) / kUnit; };
  return kUnit * std::max({capacity.send.sges + units_for(capacity.tso_header_bytes),
                           units_for(capacity.inline_bytes), kLeast});
}

constexpr RingShape send_ring_shape(const QpCapacity& capacity) {
  return {.capacity = capacity_for(capacity.send.depth),
          .entry_size = std::uint32_t{sizeof(SendWqeHeader)} + send_body_size(capacity),
          .has_wr_ids = true};
}

constexpr RingShape receive_ring_shape(QueueSize size) {
  return {.capacity = capacity_for(size.depth),
          .entry_size = static_cast<std::uint32_t>(sizeof(RecvWqeHeader) + (size.sges * sizeof(Sge))),
          .has_wr_ids = true};
}

/// Each CQE has a cache line to itself, so that the daemon can write one while the client reads another.
constexpr RingShape cq_ring_shape(std::uint32_t depth) {
  static_assert(sizeof(Cqe) <= kCacheLine);
  return {.capacity = capacity_for(depth), .entry_size = kCacheLine};
}

/// Where a ring lies in one of a client's arenas.
struct RingLocation {
  std::uint64_t arena = 0;
  std::uint64_t offset = 0;
};

/// A view of a ring whose entries are a `Head` and then a body of bytes.
template <typename Head>
class Ring {
 public:
  Ring(std::byte* memory, RingShape shape) : memory_{memory}, shape_{shape} {}

  RingHeader& header() const { return *reinterpret_cast<RingHeader*>(memory_); }
  std::uint32_t capacity() const { return shape_.capacity; }

  Head load(std::uint32_t index) const {
    Head head;
    load(index, head);
    return head;
  }
  void load(std::uint32_t index, Head& head) const {
    std::memcpy(&head, entry(index), sizeof head);
    // Keeps the compiler from checking one read of the shared entry and then using another.
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  void prefetch(std::uint32_t index) const {
    __builtin_prefetch(entry(index));
    __builtin_prefetch(entry(index) + sizeof(Head));
  }

  /// The other side has read the entry, and so shares its cache lines. Taking them back early saves a wait
  /// when the entry is next published.
  void prefetch_to_write(std::uint32_t index) const {
    prefetch_line_to_write(entry(index));
    prefetch_line_to_write(entry(index) + sizeof(Head));
  }

  void store(std::uint32_t index, const Head& head) const { std::memcpy(entry(index), &head, sizeof head); }

  std::span<std::byte> body(std::uint32_t index) const {
    return {entry(index) + sizeof(Head), shape_.entry_size - sizeof(Head)};
  }

  /// Copies the entries of the ring that this one replaces in a resize. They keep their indices, and must be
  /// of the same size.
  void take_over(const Ring& old, std::uint32_t first, std::uint32_t count) const {
    for (std::uint32_t index = first; index != first + count; ++index)
      std::memcpy(entry(index), old.entry(index), shape_.entry_size);
    header().consumed.store(first);
    header().produced.store(first + count);
    header().arm.store(old.header().arm.load());
  }

 private:
  std::byte* entry(std::uint32_t index) const {
    return memory_ + sizeof(RingHeader) + (std::size_t{index & (shape_.capacity - 1)} * shape_.entry_size);
  }

  std::byte* memory_;
  RingShape shape_;
};

using SendRing = Ring<SendWqeHeader>;
using ReceiveRing = Ring<RecvWqeHeader>;
using CqRing = Ring<Cqe>;

}  // namespace rocemu::abi
