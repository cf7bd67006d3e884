// The interface through which the core reads and writes a client's memory, as a NIC does by DMA.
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

/// One copy between a piece of a frame and an address in the client's memory.
template <typename Piece>
struct DmaOp {
  std::uint64_t address;
  Piece bytes;
  /// No byte of an ordered write may become visible before all earlier writes have.
  bool is_ordered;

  std::uint64_t end() const { return address + bytes.size(); }
};

using DmaRead = DmaOp<MutableBytes>;
using DmaWrite = DmaOp<Bytes>;

/// An access may cost a system call, and may fail at any byte, since the client can unmap its memory
/// or die. Each call returns how many bytes it copied, and those are visible before the next call starts.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;

  virtual std::size_t gather(std::span<const DmaRead> ops) = 0;
  virtual std::size_t scatter(std::span<const DmaWrite> ops) = 0;

  /// Tells, after a failed access, whether the client has exited or only the pages are missing.
  virtual bool is_gone() const = 0;

  /// The same memory for on-demand MRs. Their pages were not checked at registration, so each access must
  /// respect the pages' protection.
  virtual AddressSpace& on_demand() { return *this; }
};

/// An address space that is accessed one contiguous range at a time. Adjacent operations are merged.
class RangeAddressSpace : public AddressSpace {
 public:
  /// Fills `pieces`, one after another, from the memory that starts at `address`.
  virtual std::size_t read(std::uint64_t address, std::span<const MutableBytes> pieces) = 0;
  virtual std::size_t write(std::uint64_t address, std::span<const Bytes> pieces) = 0;

  std::size_t gather(std::span<const DmaRead> ops) override;
  std::size_t scatter(std::span<const DmaWrite> ops) override;
};

}  // namespace rocemu::memory
