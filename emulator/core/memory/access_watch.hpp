// Notes the first DMA to a range of an MR that the client knows to be gone.
//
// A peer's reads and writes never pass through the target's library, so only the device can see them.
#pragma once

#include <algorithm>
#include <utility>

#include "emulator/abi/control.hpp"
#include "emulator/core/memory/address_space.hpp"

namespace rocemu::memory {

/// Stands in for the MR's address space, so that other MRs pay nothing for it.
class AccessWatch final : public AddressSpace {
 public:
  explicit AccessWatch(AddressSpace& watched) : watched_{watched} {}

  /// Returns the first access since the last call. A length of zero leaves the range as it is.
  abi::WatchMr::Reply serve(const abi::WatchMr& request) {
    if (request.length != 0) {
      start_ = request.address;
      end_ = request.address + request.length;
    }
    return std::exchange(first_, {});
  }

  std::size_t gather(std::span<const DmaRead> ops) override {
    note(ops, /*is_write=*/false);
    return watched_.gather(ops);
  }
  std::size_t scatter(std::span<const DmaWrite> ops) override {
    note(ops, /*is_write=*/true);
    return watched_.scatter(ops);
  }
  bool is_gone() const override { return watched_.is_gone(); }

 private:
  template <typename Piece>
  void note(std::span<const DmaOp<Piece>> ops, bool is_write) {
    for (const DmaOp<Piece>& op : ops) {
      const std::uint64_t start = std::max(op.address, start_);
      const std::uint64_t end = std::min(op.end(), end_);
      if (first_.length == 0 && start < end)
        first_ = {.address = start, .length = end - start, .is_write = is_write ? 1U : 0U};
    }
  }

  AddressSpace& watched_;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
  abi::WatchMr::Reply first_;
};

}  // namespace rocemu::memory
