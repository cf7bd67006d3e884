#include "emulator/core/memory/address_space.hpp"

#include <array>

namespace rocemu::memory {
namespace {

template <typename Piece, typename Access>
std::size_t move_in_runs(std::span<const DmaOp<Piece>> moves, Access access) {
  std::size_t done = 0;
  for (std::array<Piece, kMaxPieces> pieces; !moves.empty();) {
    std::size_t count = 1;
    pieces[0] = moves[0].bytes;
    for (; count < std::min(moves.size(), kMaxPieces) && !moves[count].is_ordered &&
           moves[count].address == moves[count - 1].end();
         ++count)
      pieces[count] = moves[count].bytes;
    const std::size_t moved = access(moves[0].address, std::span<const Piece>{pieces}.first(count));
    done += moved;
    if (moved < moves[count - 1].end() - moves[0].address) break;
    moves = moves.subspan(count);
  }
  return done;
}

}  // namespace

std::size_t RunwiseSpace::gather(std::span<const DmaRead> moves) {
  return move_in_runs(moves, [this](std::uint64_t address, auto pieces) { return read(address, pieces); });
}

std::size_t RunwiseSpace::scatter(std::span<const DmaWrite> moves) {
  return move_in_runs(moves, [this](std::uint64_t address, auto pieces) { return write(address, pieces); });
}

}  // namespace rocemu::memory
