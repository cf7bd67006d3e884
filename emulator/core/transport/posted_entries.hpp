// The daemon's end of a ring that a client fills.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "emulator/abi/ring.hpp"

namespace rocemu::transport {

/// Copies entries out, so that what is checked afterwards cannot change.
template <typename Head>
class PostedEntries {
 public:
  explicit PostedEntries(abi::Ring<Head> ring) : ring_{ring} {}

  const abi::Ring<Head>& ring() const { return ring_; }
  std::uint32_t next_index() const { return taken_; }

  /// True if the client claims to have posted more than the ring holds. Such a ring counts as empty.
  bool is_corrupt() const { return published() - taken_ > ring_.capacity(); }

  /// What can be taken now. Entries that are posted later do not count, so a loop over these ends.
  std::uint32_t available() const {
    const std::uint32_t count = published() - taken_;
    return count <= ring_.capacity() ? count : 0;
  }

  /// Whether an entry is available that many places after the next. The client keeps writing its index, so
  /// reading that is a cache miss, and is put off while there are entries.
  bool has_entry(std::uint32_t ahead = 0) {
    if (known_ <= ahead) known_ = available();
    return known_ > ahead;
  }

  // These copy from an available entry, and leave it in the ring. The head says how much of the body is in
  // use.
  void copy_head(Head& into, std::uint32_t ahead = 0) const {
    constexpr std::uint32_t kLookAhead = 8;
    if (known_ > ahead + kLookAhead) ring_.prefetch(taken_ + ahead + kLookAhead);
    ring_.load(taken_ + ahead, into);
  }
  /// `into` must be no larger than a body.
  void copy_body(std::span<abi::Sge> into, std::uint32_t ahead = 0) const {
    const std::byte* body = ring_.body(taken_ + ahead).data();
    // One SGE is the usual case, and copying a known size takes no call.
    if (into.size() == 1) {
      std::memcpy(into.data(), body, sizeof(abi::Sge));
    } else if (!into.empty()) {
      std::memcpy(into.data(), body, into.size_bytes());
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  /// Takes that many of the available entries.
  void advance(std::uint32_t count = 1) {
    taken_ += count;
    known_ -= std::min(known_, count);
  }

  void discard_all() {
    taken_ = published();
    known_ = 0;
  }

  /// Switches to a new ring, and takes along the first `count` of the available entries, which must fit.
  void move_to(abi::Ring<Head> ring, std::uint32_t count) {
    ring.take_over(ring_, taken_, count);
    ring_ = ring;
    known_ = 0;
  }

 private:
  std::uint32_t published() const { return ring_.header().produced.load(); }

  abi::Ring<Head> ring_;
  std::uint32_t taken_ = 0;
  /// At least this many entries are available.
  std::uint32_t known_ = 0;
};

}  // namespace rocemu::transport
