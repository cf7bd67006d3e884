// Accesses to client memory that have been checked, and wait to be made together.
#pragma once

#include <boost/container/small_vector.hpp>

#include "emulator/core/memory/pd.hpp"

namespace rocemu::memory {

/// A system call costs as much as copying several packets, so all that one turn of a QP moves shares one. No
/// key may change between `add` and `run`. `Room` moves need no allocation.
template <typename Piece, std::size_t Room>
class DmaBatch {
 public:
  std::size_t bytes() const { return bytes_; }

  /// Like `Pd::read` or `write`, but it touches no memory. With `is_ordered`, these pieces land
  /// after all earlier ones.
  Transfer add(const Pd& pd, const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces,
               bool is_ordered = false) {
    return pd.walk(buffer, offset, pieces, [&](AddressSpace& space, std::uint64_t address, Piece piece) {
      if (runs_.empty() || runs_.back().space != &space) runs_.push_back({&space, moves_.size(), bytes_});
      moves_.emplace_back(address, piece, std::exchange(is_ordered, false));
      bytes_ += piece.size();
    });
  }

  /// Programs poll on the last byte of an RDMA write, and a copy promises no order within itself.
  void order_last_byte() {
    DmaOp<Piece>& last = moves_.back();
    const std::size_t before = last.bytes.size() - 1;
    last.is_ordered |= before == 0;
    if (before == 0) return;
    const Piece whole = std::exchange(last.bytes, last.bytes.first(before));
    moves_.emplace_back(last.end(), whole.last(1), true);
  }

  /// Empties the list. It stops at the first fault.
  Transfer run() {
    Transfer transfer;
    for (auto next = runs_.begin(); next != runs_.end() && !transfer.fault; ++next) {
      const Run after = next + 1 != runs_.end() ? next[1] : Run{nullptr, moves_.size(), bytes_};
      transfer.bytes +=
          access(*next->space, {moves_.data() + next->first_move, moves_.data() + after.first_move});
      if (transfer.bytes < after.first_byte) transfer.fault = fault_of(*next->space);
    }
    moves_.clear();
    runs_.clear();
    bytes_ = 0;
    return transfer;
  }

 private:
  /// Moves in a row within one address space.
  struct Run {
    AddressSpace* space;
    std::size_t first_move;
    std::size_t first_byte;
  };

  static std::size_t access(AddressSpace& space, std::span<const DmaOp<Piece>> moves) {
    if constexpr (std::is_same_v<Piece, Bytes>)
      return space.scatter(moves);
    else
      return space.gather(moves);
  }

  boost::container::small_vector<DmaOp<Piece>, Room> moves_;
  boost::container::small_vector<Run, 2> runs_;
  std::size_t bytes_ = 0;
};

}  // namespace rocemu::memory
