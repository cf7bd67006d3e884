// Memory that reads as zeros and keeps nothing.
#pragma once

#include "emulator/core/memory/address_space.hpp"

namespace rocemu::memory {

class ZeroSpace final : public RangeAddressSpace {
 public:
  std::size_t read(std::uint64_t /*address*/, std::span<const MutableBytes> pieces) override {
    for (const MutableBytes piece : pieces) std::fill(piece.begin(), piece.end(), std::byte{});
    return total_size(pieces);
  }
  std::size_t write(std::uint64_t /*address*/, std::span<const Bytes> pieces) override {
    return total_size(pieces);
  }
  bool is_gone() const override { return false; }
};

}  // namespace rocemu::memory
