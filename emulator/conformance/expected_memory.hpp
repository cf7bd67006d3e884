// What the start of the peer's buffer must hold, as far as the tester knows.
#pragma once

#include <algorithm>

#include "emulator/conformance/peer.hpp"

namespace rocemu::conformance {

class ExpectedMemory {
 public:
  explicit ExpectedMemory(std::uint32_t size) : bytes_(size) {}

  std::uint32_t size() const { return static_cast<std::uint32_t>(bytes_.size()); }
  void store(std::uint64_t offset, Bytes data) {
    for (const std::byte byte : data) {
      if (offset < bytes_.size()) bytes_[offset++] = byte;
    }
  }
  /// For bytes that the peer may or may not have changed.
  void forget(PeerRange range) {
    const auto clamped = [&](std::uint32_t offset) { return bytes_.begin() + std::min(offset, size()); };
    std::fill(clamped(range.offset), clamped(range.offset + range.length), std::nullopt);
  }
  /// How many bytes there are up to the last that is known.
  std::uint32_t known_extent() const {
    const auto last =
        std::find_if(bytes_.rbegin(), bytes_.rend(), [](auto byte) { return byte.has_value(); });
    return static_cast<std::uint32_t>(bytes_.rend() - last);
  }
  /// `seen`, with every known byte put right.
  Payload corrected(std::uint64_t offset, Payload seen) const {
    for (std::byte& byte : seen) {
      if (offset < bytes_.size()) byte = bytes_[offset++].value_or(byte);
    }
    return seen;
  }

 private:
  std::vector<std::optional<std::byte>> bytes_;
};

}  // namespace rocemu::conformance
