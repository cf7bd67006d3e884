// The daemon's end of a ring that a client fills.
#pragma once

#include <algorithm>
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

  /// The client keeps writing its index, so reading that is a cache miss, and is put off while there are
  /// entries.
  bool has_next() {
    if (known_ == 0) known_ = available();
    return known_ > 0;
  }

  /// Takes one of the available entries. `body` receives as many bytes as both sides have room for.
  Head take(std::span<abi::Sge> body) {
    constexpr std::uint32_t kLookAhead = 4;
    if (known_ > 0) --known_;
    if (known_ >= kLookAhead) ring_.prefetch(taken_ + kLookAhead);
    const std::span<const std::byte> source = ring_.body(taken_);
    std::copy_n(source.begin(), std::min(source.size(), body.size_bytes()),
                std::as_writable_bytes(body).begin());
    return ring_.load(taken_++);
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
