// Checked access to client memory. The transports reach memory through nothing else.
#pragma once

#include <optional>
#include <string_view>

#include "emulator/core/memory/address_space.hpp"
#include "emulator/core/memory/key_table.hpp"

namespace rocemu::memory {

enum class Fault : std::uint8_t {
  kUnknownKey,
  kWrongPd,
  kOutOfRange,
  kMissingRight,
  kUnreachable,
  kClientGone,
  kFreeKey,
  kMwAsLocalKey,
  kOtherQp,
  // Of binds and invalidations.
  kNotMw,
  kNotMr,
  kStillBound,
  kEmptyMw,
  kZeroBased,
  kBadMwRights,
  kNotInvalidatable,
  kHasMws,
};

std::string_view describe(Fault fault);

/// For an access that has stopped short.
inline Fault fault_of(const AddressSpace& space) {
  return space.is_gone() ? Fault::kClientGone : Fault::kUnreachable;
}

/// A message's place in memory, and the rights that its use needs. A local read needs none.
struct SgList {
  std::span<const abi::Sge> sges;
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
class Pd {
 public:
  /// One that has a base shares its keys.
  explicit Pd(const KeyTable& keys, std::shared_ptr<const Pd> base = nullptr)
      : keys_{keys}, base_{std::move(base)} {}

  struct Translation {
    const Mr* mr = nullptr;
    std::uint64_t address = 0;
    std::optional<Fault> fault;
  };

  /// `sge` is one of the buffer's.
  Translation translate(const abi::Sge& sge, const SgList& buffer) const;

  /// Checks key, domain, range and rights without touching memory. Empty segments always pass.
  std::optional<Fault> check(const SgList& buffer) const;

  /// Lays `pieces` over the buffer from `offset` on, and calls `visit(space, address, part)` for each part of
  /// one that lies in one segment.
  template <typename Piece, typename Visit>
  Transfer walk(const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces, Visit visit) const;

  /// At once, at the start of the buffer. For a run of packets there is `DmaBatch`.
  Transfer read(const SgList& buffer, MutableBytes bytes) const;
  Transfer write(const SgList& buffer, std::span<const Bytes> pieces) const;
  Transfer write(const SgList& buffer, Bytes bytes) const { return write(buffer, {&bytes, 1}); }

  // These change nothing if they give a fault. They are in key_changes.cpp.
  std::optional<Fault> bind(std::uint32_t next_key, std::uint64_t address, const abi::MwBindInfo& binding,
                            QpSerial qp) const;
  std::optional<Fault> invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const;

 private:
  const Pd* root() const { return base_ ? base_.get() : this; }
  bool owns(const KeyTable::Entry& entry) const { return !entry.mr.pd || entry.mr.pd->root() == root(); }
  std::optional<Fault> check_base(const KeyTable::Entry* base, std::uint64_t address,
                                  const abi::MwBindInfo& binding) const;

  const KeyTable& keys_;
  std::shared_ptr<const Pd> base_;
};

template <typename Piece, typename Visit>
Transfer Pd::walk(const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                  Visit visit) const {
  std::span<const abi::Sge> sges = buffer.sges;
  AddressSpace* space = nullptr;
  std::uint64_t start = 0;
  std::size_t done = 0;
  for (Piece piece : pieces) {
    while (!piece.empty()) {
      if (sges.empty()) return {.bytes = done, .fault = Fault::kOutOfRange};
      const abi::Sge& sge = sges.front();
      if (offset >= sge.length) {
        offset -= sge.length;
        sges = sges.subspan(1);
        space = nullptr;
        continue;
      }
      if (space == nullptr) {
        Translation target = translate(sge, buffer);
        if (target.fault) {
          // A receive may reach past its region if the message does not, as on hardware.
          const auto used = std::min<std::uint64_t>(sge.length, offset + total_size(pieces) - done);
          target = translate({sge.address, static_cast<std::uint32_t>(used), sge.key}, buffer);
        }
        if (target.fault) return {.bytes = done, .fault = target.fault};
        space = target.mr->space;
        start = target.address;
      }
      const std::size_t size = std::min<std::size_t>(sge.length - offset, piece.size());
      visit(*space, start + offset, piece.first(size));
      piece = piece.subspan(size);
      offset += size;
      done += size;
    }
  }
  return {.bytes = done};
}

inline Pd::Translation Pd::translate(const abi::Sge& sge, const SgList& buffer) const {
  const KeyTable::Entry* entry = keys_.find(sge.key);
  if (entry == nullptr) return {.fault = Fault::kUnknownKey};
  if (!owns(*entry)) return {.fault = Fault::kWrongPd};
  if (!entry->is_valid) return {.fault = Fault::kFreeKey};
  if (entry->mw && buffer.through == QpSerial::kNone) return {.fault = Fault::kMwAsLocalKey};
  if (entry->owner != QpSerial::kNone && entry->owner != buffer.through) return {.fault = Fault::kOtherQp};
  const Mr& mr = entry->mr;
  if (!buffer.rights.without(mr.access).empty()) return {.fault = Fault::kMissingRight};
  if (!mr.contains(sge.address, sge.length)) return {.fault = Fault::kOutOfRange};
  return {.mr = &mr, .address = mr.address + (sge.address - mr.iova)};
}

}  // namespace rocemu::memory
