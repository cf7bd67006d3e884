// A queue of bytes in borrowed memory. They never move, so an RDMA read can have them as its source or
// target.
#pragma once

#include "wire/bytes.hpp"

namespace rocemu::clients::sdp {

class ByteRing {
 public:
  explicit ByteRing(MutableBytes memory) : memory_{memory} {}

  std::size_t capacity() const { return memory_.size(); }
  bool is_empty() const { return size_ == 0; }

  /// The free bytes after the newest one, up to the end of the memory.
  MutableBytes room() const { return run_from((oldest_ + size_) % capacity(), capacity() - size_); }
  /// Appends the first `count` bytes of `room`.
  void push(std::size_t count) { size_ += count; }

  /// The oldest bytes, up to the end of the memory.
  Bytes front() const { return run_from(oldest_, size_); }
  void pop(std::size_t count) {
    size_ -= count;
    // An empty ring starts over, which keeps the runs long and the memory in the cache.
    oldest_ = is_empty() ? 0 : (oldest_ + count) % capacity();
  }

 private:
  MutableBytes run_from(std::size_t offset, std::size_t most) const {
    return memory_.subspan(offset, std::min(most, capacity() - offset));
  }

  MutableBytes memory_;
  std::size_t oldest_ = 0;
  std::size_t size_ = 0;
};

}  // namespace rocemu::clients::sdp
