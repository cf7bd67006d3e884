// The way to a client's memory.
#pragma once

#include <cstdint>
#include <span>

#include "wire/bytes.hpp"

namespace rocemu::memory {

/// The most pieces that one access may have. A run of packets is never longer.
inline constexpr std::size_t kMaxPieces = 32;

template <typename Piece>
std::size_t total_size(std::span<const Piece> pieces) {
  std::size_t size = 0;
  for (const Piece& piece : pieces) size += piece.size();
  return size;
}

/// An access may cost a system call, and may fail at any byte, since the client can unmap its memory
/// or die. Each returns how many bytes it moved before that. The bytes of one write land in no
/// promised order, but all before those of the next.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;

  /// Fills `pieces`, one after another, from the memory that starts at `address`.
  virtual std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) = 0;
  virtual std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) = 0;

  /// After a failed access: whether the client as a whole is gone.
  virtual bool is_gone() const = 0;

  /// For pages that nobody checked at registration: the same memory, by a way that heeds their protection.
  virtual AddressSpace& on_demand() { return *this; }
};

}  // namespace rocemu::memory
