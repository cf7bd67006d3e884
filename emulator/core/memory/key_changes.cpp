// Binds and invalidations: the work that moves a key between free and valid.
#include "emulator/core/memory/pd.hpp"

namespace rocemu::memory {

using abi::Access;
using abi::WindowType;
using Rights = abi::Flags<Access>;

std::optional<Fault> ProtectionDomain::check_base(const KeyTable::Entry* base, std::uint64_t address,
                                                  const abi::WindowBinding& binding) const {
  if (base == nullptr || base->window || !base->is_valid) return Fault::kNotRegion;
  if (!owns(*base)) return Fault::kWrongDomain;
  const Region& region = base->region;
  const bool writes =
      !(Rights::from_bits(binding.access) & Rights{Access::kRemoteWrite, Access::kRemoteAtomic}).empty();
  if (!region.access.has(Access::kBind) || (writes && !region.access.has(Access::kLocalWrite)))
    return Fault::kMissingRight;
  if (region.access.has(Access::kZeroBased)) return Fault::kZeroBased;
  if (!region.contains(address, binding.length)) return Fault::kOutOfRange;
  return std::nullopt;
}

std::optional<Fault> ProtectionDomain::bind(std::uint32_t next_key, std::uint64_t address,
                                            const abi::WindowBinding& binding, QpSerial qp) const {
  KeyTable::Entry* window = keys_.find_by_index(next_key);
  if (window == nullptr || !window->window) return Fault::kNotWindow;
  if (!owns(*window)) return Fault::kWrongDomain;

  // Programs pass the rights of a region, and local writing means nothing to a window.
  const Rights access = Rights::from_bits(binding.access).without({Access::kLocalWrite});
  if (!access.without(abi::kRemoteRights | Rights{Access::kZeroBased}).empty() ||
      access.has(Access::kFlushPersistent))
    return Fault::kBadWindowRights;
  const bool is_type_two = window->window == WindowType::kTwo;
  if (is_type_two && window->is_valid) return Fault::kStillBound;
  if (is_type_two && binding.length == 0) return Fault::kEmptyWindow;
  if (!is_type_two && access.has(Access::kZeroBased)) return Fault::kZeroBased;

  KeyTable::Entry* base = keys_.find(binding.region_key);
  if (binding.length > 0) {
    if (const std::optional<Fault> fault = check_base(base, address, binding)) return fault;
  }
  window->set_free();
  window->vary_key(next_key);
  if (binding.length == 0) return std::nullopt;

  window->region = {.domain = window->region.domain,
                    .access = access,
                    .address = base->region.address + (address - base->region.iova),
                    .length = binding.length,
                    .iova = access.has(Access::kZeroBased) ? 0 : address,
                    .space = base->region.space};
  window->is_valid = true;
  window->owner = is_type_two ? qp : QpSerial::kNone;
  window->bound_to = base->shared_from_this();
  ++base->bound_windows;
  return std::nullopt;
}

std::optional<Fault> ProtectionDomain::invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const {
  KeyTable::Entry* entry = keys_.find(key);
  if (entry == nullptr) return Fault::kUnknownKey;
  if (!owns(*entry)) return Fault::kWrongDomain;
  const Rights access = entry->region.access;
  if (entry->window != WindowType::kTwo && !access.has(Access::kInvalidate)) return Fault::kNotInvalidatable;
  if (is_remote && !entry->window && (access & abi::kRemoteRights).empty()) return Fault::kMissingRight;
  if (entry->owner != QpSerial::kNone && entry->owner != qp) return Fault::kOtherQp;
  if (entry->bound_windows > 0) return Fault::kHasWindows;
  entry->set_free();
  return std::nullopt;
}

}  // namespace rocemu::memory
