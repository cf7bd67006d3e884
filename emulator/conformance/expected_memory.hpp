// What the start of the peer's buffer must hold, as far as the tester knows.
#pragma once

#include <algorithm>
#include <string>

#include "emulator/conformance/peer.hpp"

namespace rocemu::conformance {

/// Whatever lies beyond its size is never known.
class ExpectedMemory {
 public:
  explicit ExpectedMemory(std::uint32_t size) : bytes_(size), marks_(size, kUnknown) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(bytes_.size()); }
  void store(std::uint64_t offset, Bytes data) {
    const std::size_t count = mark(offset, data.size(), kKnown);
    if (count > 0) copy_bytes(data.first(count), MutableBytes{bytes_}.subspan(offset));
  }
  /// For bytes that the peer may or may not have changed.
  void forget(PeerRange range) { mark(range.offset, range.length, kUnknown); }
  /// How many bytes there are up to the last that is known.
  std::uint32_t known_extent() const { return static_cast<std::uint32_t>(marks_.rfind(kKnown) + 1); }
  /// `seen`, with every known byte put right.
  Payload corrected(std::uint64_t offset, Payload seen) const {
    if (offset >= size()) return seen;
    const std::string_view marks = std::string_view{marks_}.substr(offset, seen.size());
    for (std::size_t start = marks.find(kKnown); start < marks.size();) {
      const std::size_t end = std::min(marks.find(kUnknown, start), marks.size());
      copy_bytes(Bytes{bytes_}.subspan(offset + start, end - start), MutableBytes{seen}.subspan(start));
      start = marks.find(kKnown, end);
    }
    return seen;
  }

 private:
  static constexpr char kKnown = '1';
  static constexpr char kUnknown = '0';

  /// Returns how many of the bytes are within the size.
  std::size_t mark(std::uint64_t offset, std::size_t length, char value) {
    const std::size_t count = offset < size() ? std::min<std::size_t>(length, size() - offset) : 0;
    if (count > 0) marks_.replace(offset, count, count, value);
    return count;
  }

  Payload bytes_;
  /// One for each byte.
  std::string marks_;
};

}  // namespace rocemu::conformance
