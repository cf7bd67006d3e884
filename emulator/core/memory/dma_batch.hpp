// Accesses to client memory that have been checked, and wait to be made together.
#pragma once

#include <boost/container/small_vector.hpp>
#include <utility>

#include "emulator/core/memory/pd.hpp"

namespace rocemu::memory {

/// A system call costs as much as copying several packets, so all the accesses of a QP's turn share one. No
/// key may change between `add` and `run`. The first `Room` operations need no allocation.
template <typename Piece, std::size_t Room>
class DmaBatch {
 public:
  std::size_t bytes() const { return bytes_; }

  /// Like `Pd::read` or `write`, but it touches no memory. With `is_ordered`, these pieces land
  /// after all earlier ones.
  DmaResult add(const Pd& pd, const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                bool is_ordered = false) {
    return pd.walk(buffer, offset, pieces, [&](AddressSpace& space, std::uint64_t address, Piece piece) {
      if (runs_.empty() || runs_.back().space != &space) runs_.push_back({&space, ops_.size(), bytes_});
      ops_.emplace_back(address, piece, std::exchange(is_ordered, false));
      bytes_ += piece.size();
    });
  }

  /// Programs poll on the last byte of an RDMA write, and a copy promises no order within itself.
  void order_last_byte() {
    DmaOp<Piece>& last = ops_.back();
    const std::size_t before = last.bytes.size() - 1;
    last.is_ordered |= before == 0;
    if (before == 0) return;
    const Piece whole = std::exchange(last.bytes, last.bytes.first(before));
    ops_.emplace_back(last.end(), whole.last(1), true);
  }

  /// Makes the accesses, up to the first that fails, and empties the batch.
  DmaResult run() {
    DmaResult result;
    for (auto next = runs_.begin(); next != runs_.end() && !result.error; ++next) {
      const Run after = next + 1 != runs_.end() ? next[1] : Run{nullptr, ops_.size(), bytes_};
      result.bytes += access(*next->space, {ops_.data() + next->first_op, ops_.data() + after.first_op});
      if (result.bytes < after.first_byte) result.error = error_after_short_access(*next->space);
    }
    ops_.clear();
    runs_.clear();
    bytes_ = 0;
    return result;
  }

 private:
  /// Consecutive operations within one address space.
  struct Run {
    AddressSpace* space;
    std::size_t first_op;
    std::size_t first_byte;
  };

  static std::size_t access(AddressSpace& space, std::span<const DmaOp<Piece>> ops) {
    if constexpr (std::is_same_v<Piece, Bytes>)
      return space.scatter(ops);
    else
      return space.gather(ops);
  }

  boost::container::small_vector<DmaOp<Piece>, Room> ops_;
  boost::container::small_vector<Run, 2> runs_;
  std::size_t bytes_ = 0;
};

}  // namespace rocemu::memory
