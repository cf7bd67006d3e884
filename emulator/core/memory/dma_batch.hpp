// Accesses to client memory that have been checked, and wait to be made together.
#pragma once

#include <array>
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
  /// after all earlier ones. After an error, the part that passed its checks stays in the batch.
  std::optional<AccessError> add(const Pd& pd, const SgList& buffer, std::uint64_t offset,
                                 std::span<const Piece> pieces, bool is_ordered = false) {
    const Pd::Translation target = translate_first_sge(pd, buffer, offset + total_size(pieces));
    if (target.mr == nullptr) return add_by_walking(pd, buffer, offset, pieces, is_ordered);
    for (const Piece& piece : pieces) {
      if (!piece.empty())
        append(*target.mr->space, target.address + offset, piece, std::exchange(is_ordered, false));
      offset += piece.size();
    }
    return std::nullopt;
  }
  std::optional<AccessError> add(const Pd& pd, const SgList& buffer, std::uint64_t offset, Piece piece,
                                 bool is_ordered = false) {
    const Pd::Translation target = translate_first_sge(pd, buffer, offset + piece.size());
    if (target.mr == nullptr || piece.empty()) [[unlikely]]
      return add_by_walking(pd, buffer, offset, std::array{piece}, is_ordered);
    append(*target.mr->space, target.address + offset, piece, is_ordered);
    return std::nullopt;
  }

  /// Forgets what was added after the batch had that many bytes.
  void take_back_to(std::size_t bytes) {
    for (; bytes_ > bytes; ops_.pop_back()) bytes_ -= ops_.back().bytes.size();
    while (!runs_.empty() && runs_.back().first_op >= ops_.size()) runs_.pop_back();
    space_ = runs_.empty() ? nullptr : runs_.back().space;
  }

  /// Programs poll on the last byte of an RDMA write, and a copy promises no order within itself.
  void order_last_byte() {
    DmaOp<Piece>& last = ops_.back();
    const std::size_t before = last.bytes.size() - 1;
    last.is_ordered |= before == 0;
    if (before == 0) return;
    const Piece last_byte{last.bytes.data() + before, 1};
    last.bytes = {last.bytes.data(), before};
    push(last.address + before, last_byte, /*is_ordered=*/true);
  }

  /// Makes the accesses, up to the first that fails, and empties the batch.
  [[gnu::noinline]] DmaResult run() {
    DmaResult result;
    for (auto next = runs_.begin(); next != runs_.end() && !result.error; ++next) {
      const Run after = next + 1 != runs_.end() ? next[1] : Run{nullptr, ops_.size(), bytes_};
      result.bytes += access(*next->space, {ops_.data() + next->first_op, ops_.data() + after.first_op});
      if (result.bytes < after.first_byte) result.error = error_after_short_access(*next->space);
    }
    ops_.clear();
    runs_.clear();
    space_ = nullptr;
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

  /// An access nearly always lies within the first SGE. If it does not, or that SGE fails its checks, the
  /// result has no MR.
  static Pd::Translation translate_first_sge(const Pd& pd, const SgList& buffer, std::uint64_t end) {
    if (buffer.sges.empty() || end > buffer.sges.front().length) [[unlikely]]
      return {};
    return pd.translate(buffer.sges.front(), buffer);
  }
  [[gnu::noinline]] std::optional<AccessError> add_by_walking(const Pd& pd, SgList buffer,
                                                              std::uint64_t offset,
                                                              std::span<const Piece> pieces,
                                                              bool is_ordered) {
    const auto visit = [&](AddressSpace& space, std::uint64_t address, Piece piece) {
      append(space, address, piece, std::exchange(is_ordered, false));
    };
    return pd.walk(buffer, offset, pieces, visit).error;
  }
  void append(AddressSpace& space, std::uint64_t address, Piece piece, bool is_ordered) {
    if (&space != space_) start_run(space);
    push(address, piece, is_ordered);
    bytes_ += piece.size();
  }
  // An operation that is built elsewhere and then copied makes the processor wait, since it cannot forward
  // several small stores to one wide load.
  void push(std::uint64_t address, Piece piece, bool is_ordered) {
    DmaOp<Piece>& op = ops_.emplace_back();
    op.address = address;
    op.bytes = {piece.data(), piece.size()};
    op.is_ordered = is_ordered;
  }
  [[gnu::noinline]] void start_run(AddressSpace& space) {
    space_ = &space;
    runs_.push_back({&space, ops_.size(), bytes_});
  }

  static std::size_t access(AddressSpace& space, std::span<const DmaOp<Piece>> ops) {
    if constexpr (std::is_same_v<Piece, Bytes>)
      return space.scatter(ops);
    else
      return space.gather(ops);
  }

  boost::container::small_vector<DmaOp<Piece>, Room> ops_;
  boost::container::small_vector<Run, 2> runs_;
  /// That of the last run.
  AddressSpace* space_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace rocemu::memory
