// Checked access to client memory. The transports reach memory through nothing else.
#pragma once

#include <optional>
#include <string_view>

#include "emulator/core/memory/address_space.hpp"
#include "emulator/core/memory/key_table.hpp"

namespace rocemu::memory {

enum class Fault : std::uint8_t {
  kUnknownKey,
  kWrongDomain,
  kOutOfRange,
  kMissingRight,
  kUnreachable,
  kClientGone,
  kFreeKey,
  kWindowAsLocalKey,
  kOtherQp,
  // Of binds and invalidations.
  kNotWindow,
  kNotRegion,
  kStillBound,
  kEmptyWindow,
  kZeroBased,
  kBadWindowRights,
  kNotInvalidatable,
  kHasWindows,
};

std::string_view describe(Fault fault);

/// For an access that has stopped short.
inline Fault fault_of(const AddressSpace& space) {
  return space.is_gone() ? Fault::kClientGone : Fault::kUnreachable;
}

/// A message's place in memory, and the rights that its use needs. A local read needs none.
struct Buffer {
  std::span<const abi::Segment> segments;
  abi::Flags<abi::Access> rights;
  /// For a peer's request, the QP that it came through. Only those can use a window.
  QpSerial through = QpSerial::kNone;
};

/// How far an access came: every byte before `bytes` was moved.
struct Transfer {
  std::size_t bytes = 0;
  std::optional<Fault> fault;
};

/// Keys are looked up again on every access, so a region that is deregistered in mid-message is never
/// touched afterwards.
class ProtectionDomain {
 public:
  /// One that has a base shares its keys.
  explicit ProtectionDomain(const KeyTable& keys, std::shared_ptr<const ProtectionDomain> base = nullptr)
      : keys_{keys}, base_{std::move(base)} {}

  struct Translation {
    const Region* region = nullptr;
    std::uint64_t address = 0;
    std::optional<Fault> fault;
  };

  /// `segment` is one of the buffer's.
  Translation translate(const abi::Segment& segment, const Buffer& buffer) const;

  /// Checks key, domain, range and rights without touching memory. Empty segments always pass.
  std::optional<Fault> check(const Buffer& buffer) const;

  /// Lays `pieces` over the buffer from `offset` on, and calls `visit(space, address, part)` for each part of
  /// one that lies in one segment.
  template <typename Piece, typename Visit>
  Transfer walk(const Buffer& buffer, std::uint64_t offset, std::span<const Piece> pieces, Visit visit) const;

  /// At once, at the start of the buffer. For a run of packets there is `MoveList`.
  Transfer read(const Buffer& buffer, MutableBytes bytes) const;
  Transfer write(const Buffer& buffer, std::span<const Bytes> pieces) const;
  Transfer write(const Buffer& buffer, Bytes bytes) const { return write(buffer, {&bytes, 1}); }

  // These change nothing if they give a fault. They are in key_changes.cpp.
  std::optional<Fault> bind(std::uint32_t next_key, std::uint64_t address, const abi::WindowBinding& binding,
                            QpSerial qp) const;
  std::optional<Fault> invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const;

 private:
  const ProtectionDomain* root() const { return base_ ? base_.get() : this; }
  bool owns(const KeyTable::Entry& entry) const {
    return !entry.region.domain || entry.region.domain->root() == root();
  }
  std::optional<Fault> check_base(const KeyTable::Entry* base, std::uint64_t address,
                                  const abi::WindowBinding& binding) const;

  const KeyTable& keys_;
  std::shared_ptr<const ProtectionDomain> base_;
};

template <typename Piece, typename Visit>
Transfer ProtectionDomain::walk(const Buffer& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                                Visit visit) const {
  std::span<const abi::Segment> segments = buffer.segments;
  AddressSpace* space = nullptr;
  std::uint64_t start = 0;
  std::size_t done = 0;
  for (Piece piece : pieces) {
    while (!piece.empty()) {
      if (segments.empty()) return {.bytes = done, .fault = Fault::kOutOfRange};
      const abi::Segment& segment = segments.front();
      if (offset >= segment.length) {
        offset -= segment.length;
        segments = segments.subspan(1);
        space = nullptr;
        continue;
      }
      if (space == nullptr) {
        Translation target = translate(segment, buffer);
        if (target.fault) {
          // A receive may reach past its region if the message does not, as on hardware.
          const auto used = std::min<std::uint64_t>(segment.length, offset + total_size(pieces) - done);
          target = translate({segment.address, static_cast<std::uint32_t>(used), segment.key}, buffer);
        }
        if (target.fault) return {.bytes = done, .fault = target.fault};
        space = target.region->space;
        start = target.address;
      }
      const std::size_t size = std::min<std::size_t>(segment.length - offset, piece.size());
      visit(*space, start + offset, piece.first(size));
      piece = piece.subspan(size);
      offset += size;
      done += size;
    }
  }
  return {.bytes = done};
}

inline ProtectionDomain::Translation ProtectionDomain::translate(const abi::Segment& segment,
                                                                 const Buffer& buffer) const {
  const KeyTable::Entry* entry = keys_.find(segment.key);
  if (entry == nullptr) return {.fault = Fault::kUnknownKey};
  if (!owns(*entry)) return {.fault = Fault::kWrongDomain};
  if (!entry->is_valid) return {.fault = Fault::kFreeKey};
  if (entry->window && buffer.through == QpSerial::kNone) return {.fault = Fault::kWindowAsLocalKey};
  if (entry->owner != QpSerial::kNone && entry->owner != buffer.through) return {.fault = Fault::kOtherQp};
  const Region& region = entry->region;
  if (!buffer.rights.without(region.access).empty()) return {.fault = Fault::kMissingRight};
  if (!region.contains(segment.address, segment.length)) return {.fault = Fault::kOutOfRange};
  return {.region = &region, .address = region.address + (segment.address - region.iova)};
}

}  // namespace rocemu::memory
