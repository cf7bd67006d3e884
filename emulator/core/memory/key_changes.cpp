// Binds and invalidations: the work that moves a key between free and valid.
#include "emulator/core/memory/pd.hpp"

namespace rocemu::memory {

using abi::Access;
using abi::MwType;
using Rights = abi::Flags<Access>;

std::optional<Fault> Pd::check_base(const KeyTable::Entry* base, std::uint64_t address,
                                    const abi::MwBindInfo& binding) const {
  if (base == nullptr || base->mw || !base->is_valid) return Fault::kNotMr;
  if (!owns(*base)) return Fault::kWrongPd;
  const Mr& mr = base->mr;
  const bool writes =
      !(Rights::from_bits(binding.access) & Rights{Access::kRemoteWrite, Access::kRemoteAtomic}).empty();
  if (!mr.access.has(Access::kBind) || (writes && !mr.access.has(Access::kLocalWrite)))
    return Fault::kMissingRight;
  if (mr.access.has(Access::kZeroBased)) return Fault::kZeroBased;
  if (!mr.contains(address, binding.length)) return Fault::kOutOfRange;
  return std::nullopt;
}

std::optional<Fault> Pd::bind(std::uint32_t next_key, std::uint64_t address, const abi::MwBindInfo& binding,
                              QpSerial qp) const {
  KeyTable::Entry* mw = keys_.find_by_index(next_key);
  if (mw == nullptr || !mw->mw) return Fault::kNotMw;
  if (!owns(*mw)) return Fault::kWrongPd;

  // Programs pass the rights of a region, and local writing means nothing to a window.
  const Rights access = Rights::from_bits(binding.access).without({Access::kLocalWrite});
  if (!access.without(abi::kRemoteRights | Rights{Access::kZeroBased}).empty() ||
      access.has(Access::kFlushPersistent))
    return Fault::kBadMwRights;
  const bool is_type_two = mw->mw == MwType::kTwo;
  if (is_type_two && mw->is_valid) return Fault::kStillBound;
  if (is_type_two && binding.length == 0) return Fault::kEmptyMw;
  if (!is_type_two && access.has(Access::kZeroBased)) return Fault::kZeroBased;

  KeyTable::Entry* base = keys_.find(binding.mr_key);
  if (binding.length > 0) {
    if (const std::optional<Fault> fault = check_base(base, address, binding)) return fault;
  }
  mw->set_free();
  mw->vary_key(next_key);
  if (binding.length == 0) return std::nullopt;

  mw->mr = {.pd = mw->mr.pd,
            .access = access,
            .address = base->mr.address + (address - base->mr.iova),
            .length = binding.length,
            .iova = access.has(Access::kZeroBased) ? 0 : address,
            .space = base->mr.space};
  mw->is_valid = true;
  mw->owner = is_type_two ? qp : QpSerial::kNone;
  mw->bound_to = base->shared_from_this();
  ++base->bound_mws;
  return std::nullopt;
}

std::optional<Fault> Pd::invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const {
  KeyTable::Entry* entry = keys_.find(key);
  if (entry == nullptr) return Fault::kUnknownKey;
  if (!owns(*entry)) return Fault::kWrongPd;
  const Rights access = entry->mr.access;
  if (entry->mw != MwType::kTwo && !access.has(Access::kInvalidate)) return Fault::kNotInvalidatable;
  if (is_remote && !entry->mw && (access & abi::kRemoteRights).empty()) return Fault::kMissingRight;
  if (entry->owner != QpSerial::kNone && entry->owner != qp) return Fault::kOtherQp;
  if (entry->bound_mws > 0) return Fault::kHasMws;
  entry->set_free();
  return std::nullopt;
}

}  // namespace rocemu::memory
