#include "emulator/core/memory/address_space.hpp"

#include <array>

namespace rocemu::memory {
namespace {

template <typename Piece, typename Access>
std::size_t access_by_range(std::span<const DmaOp<Piece>> ops, Access access) {
  std::size_t done = 0;
  for (std::array<Piece, kMaxPieces> pieces; !ops.empty();) {
    std::size_t count = 1;
    pieces[0] = ops[0].bytes;
    for (; count < std::min(ops.size(), kMaxPieces) && !ops[count].is_ordered &&
           ops[count].address == ops[count - 1].end();
         ++count)
      pieces[count] = ops[count].bytes;
    const std::size_t moved = access(ops[0].address, std::span<const Piece>{pieces}.first(count));
    done += moved;
    if (moved < ops[count - 1].end() - ops[0].address) break;
    ops = ops.subspan(count);
  }
  return done;
}

}  // namespace

std::size_t RangeAddressSpace::gather(std::span<const DmaRead> ops) {
  return access_by_range(ops, [this](std::uint64_t address, auto pieces) { return read(address, pieces); });
}

std::size_t RangeAddressSpace::scatter(std::span<const DmaWrite> ops) {
  return access_by_range(ops, [this](std::uint64_t address, auto pieces) { return write(address, pieces); });
}

}  // namespace rocemu::memory
