// The protection domain (PD), which checks keys, ranges and rights. The transports reach client memory
// through nothing else.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "emulator/core/memory/address_space.hpp"
#include "emulator/core/memory/key_table.hpp"

namespace rocemu::memory {

/// Why memory cannot be accessed, or why a key cannot be bound or invalidated.
enum class AccessError : std::uint8_t {
  kUnknownKey,
  kWrongPd,
  kOutOfRange,
  kMissingRight,
  kUnreachable,
  kClientGone,
  kFreeKey,
  kMwAsLocalKey,
  kOtherQp,
  // Only binds and invalidations give the rest.
  kNotMw,
  kNotMr,
  kStillBound,
  kEmptyMw,
  kZeroBased,
  kBadMwRights,
  kNotInvalidatable,
  kHasMws,
};

std::string_view describe(AccessError error);

inline AccessError error_after_short_access(const AddressSpace& space) {
  return space.is_gone() ? AccessError::kClientGone : AccessError::kUnreachable;
}

/// A message's scatter/gather list, and the rights that the access needs. A local read needs none.
struct SgList {
  std::span<const abi::Sge> sges;
  abi::Flags<abi::Access> rights;
  /// The QP on which a peer's request arrived, or `kNone` for a local access, which cannot use an MW.
  QpSerial remote_via = QpSerial::kNone;
};

/// The access that a peer's request makes to `range`, which must outlive the result.
inline SgList remote_access(const abi::Sge& range, abi::Flags<abi::Access> rights, QpSerial qp) {
  return {.sges = {&range, 1}, .rights = rights, .remote_via = qp};
}

/// The first `bytes` bytes of an access were copied. `error` says why the rest was not.
struct DmaResult {
  std::size_t bytes = 0;
  std::optional<AccessError> error;
};

/// Keys are looked up again on every access, so an MR that is deregistered in mid-message is never
/// touched afterwards.
class Pd {
 public:
  /// `base` is for a parent domain (`ibv_alloc_parent_domain`), which accepts the keys of the PD that it
  /// wraps.
  explicit Pd(const KeyTable& keys, std::shared_ptr<const Pd> base = nullptr)
      : keys_{keys}, base_{std::move(base)} {}

  struct Translation {
    const Mr* mr = nullptr;
    std::uint64_t address = 0;
    std::optional<AccessError> error;
  };

  /// Finds the client's address for `sge`, under the rights that `buffer` asks for.
  Translation translate(const abi::Sge& sge, const SgList& buffer) const;

  /// Checks key, PD, range and rights without touching memory. Empty SGEs always pass.
  std::optional<AccessError> check(const SgList& buffer) const;

  /// Lays `pieces` over the buffer from `offset` on, and calls `visit(space, address, part)` for each part of
  /// a piece that lies within one SGE.
  template <typename Piece, typename Visit>
  DmaResult walk(const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                 Visit visit) const;

  // These access the start of the buffer immediately. `DmaBatch` gathers the accesses of many packets.
  DmaResult read(const SgList& buffer, MutableBytes bytes) const;
  DmaResult write(const SgList& buffer, std::span<const Bytes> pieces) const;
  DmaResult write(const SgList& buffer, Bytes bytes) const { return write(buffer, {&bytes, 1}); }

  // A bind or an invalidation that returns an error has changed nothing.
  std::optional<AccessError> bind(std::uint32_t next_key, std::uint64_t address,
                                  const abi::MwBindInfo& binding, QpSerial qp) const;
  std::optional<AccessError> invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const;

 private:
  const Pd* root() const { return base_ ? base_.get() : this; }
  bool owns(const KeyTable::Entry& entry) const {
    return entry.mr.pd.get() == this || !entry.mr.pd || entry.mr.pd->root() == root();
  }
  std::optional<AccessError> check_bind_target(const KeyTable::Entry* target, std::uint64_t address,
                                               const abi::MwBindInfo& binding) const;

  const KeyTable& keys_;
  std::shared_ptr<const Pd> base_;
};

template <typename Piece, typename Visit>
DmaResult Pd::walk(const SgList& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                   Visit visit) const {
  std::span<const abi::Sge> sges = buffer.sges;
  AddressSpace* space = nullptr;
  std::uint64_t start = 0;
  std::size_t done = 0;
  for (Piece piece : pieces) {
    while (!piece.empty()) {
      if (sges.empty()) return {.bytes = done, .error = AccessError::kOutOfRange};
      const abi::Sge& sge = sges.front();
      if (offset >= sge.length) {
        offset -= sge.length;
        sges = sges.subspan(1);
        space = nullptr;
        continue;
      }
      if (space == nullptr) {
        Translation target = translate(sge, buffer);
        if (target.error) {
          // A receive may reach past its MR if the message does not, as on hardware.
          const auto used = std::min<std::uint64_t>(sge.length, offset + total_size(pieces) - done);
          target = translate({sge.address, static_cast<std::uint32_t>(used), sge.key}, buffer);
        }
        if (target.error) return {.bytes = done, .error = target.error};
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
  if (entry == nullptr) return {.error = AccessError::kUnknownKey};
  if (!owns(*entry)) return {.error = AccessError::kWrongPd};
  if (!entry->is_valid) return {.error = AccessError::kFreeKey};
  if (entry->mw && buffer.remote_via == QpSerial::kNone) return {.error = AccessError::kMwAsLocalKey};
  if (entry->owner != QpSerial::kNone && entry->owner != buffer.remote_via)
    return {.error = AccessError::kOtherQp};
  const Mr& mr = entry->mr;
  if (!buffer.rights.without(mr.access).empty()) return {.error = AccessError::kMissingRight};
  if (!mr.contains(sge.address, sge.length)) return {.error = AccessError::kOutOfRange};
  return {.mr = &mr, .address = mr.address + (sge.address - mr.iova)};
}

}  // namespace rocemu::memory
