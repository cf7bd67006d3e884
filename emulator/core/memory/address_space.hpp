// The way to a client's memory.
#pragma once

#include <cstdint>
#include <span>

#include "wire/bytes.hpp"

namespace rocemu::memory {

/// The most pieces that one access may have. A run of packets is never longer.
inline constexpr std::size_t kMaxPieces = 64;

template <typename Piece>
std::size_t total_size(std::span<const Piece> pieces) {
  std::size_t size = 0;
  for (const Piece& piece : pieces) size += piece.size();
  return size;
}

/// A piece of a frame, and its place in the client's memory.
template <typename Piece>
struct DmaOp {
  std::uint64_t address;
  Piece bytes;
  /// For a write: nothing of it may show before all the earlier moves have landed.
  bool is_ordered;

  std::uint64_t end() const { return address + bytes.size(); }
};

using DmaRead = DmaOp<MutableBytes>;
using DmaWrite = DmaOp<Bytes>;

/// An access may cost a system call, and may fail at any byte, since the client can unmap its memory
/// or die. Each returns how many bytes it moved before that, and all of it lands before the next.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;

  virtual std::size_t gather(std::span<const DmaRead> moves) = 0;
  virtual std::size_t scatter(std::span<const DmaWrite> moves) = 0;

  /// After a failed access: whether the client as a whole is gone.
  virtual bool is_gone() const = 0;

  /// For pages that nobody checked at registration: the same memory, by a way that heeds their protection.
  virtual AddressSpace& on_demand() { return *this; }
};

/// One that is reached a range at a time, and so takes each run of adjacent moves as one.
class RunwiseSpace : public AddressSpace {
 public:
  /// Fills `pieces`, one after another, from the memory that starts at `address`.
  virtual std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) = 0;
  virtual std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) = 0;

  std::size_t gather(std::span<const DmaRead> moves) override;
  std::size_t scatter(std::span<const DmaWrite> moves) override;
};

}  // namespace rocemu::memory
