#include "emulator/core/memory/pd.hpp"

#include "emulator/core/memory/dma_batch.hpp"

namespace rocemu::memory {
namespace {

using abi::Access;
using abi::MwType;
using Rights = abi::Flags<Access>;

template <typename Piece>
DmaResult access_at_once(const Pd& pd, const SgList& buffer, std::span<const Piece> pieces) {
  DmaBatch<Piece, 4> ops;
  const std::optional<AccessError> error = ops.add(pd, buffer, 0, pieces);
  return error ? DmaResult{.error = error} : ops.run();
}

}  // namespace

std::string_view describe(AccessError error) {
  switch (error) {
    case AccessError::kUnknownKey: return "no region has that key";
    case AccessError::kWrongPd: return "the region belongs to another protection domain";
    case AccessError::kOutOfRange: return "the range is not inside the region";
    case AccessError::kMissingRight: return "the region was registered without that right";
    case AccessError::kUnreachable: return "the memory is no longer mapped";
    case AccessError::kClientGone: return "the program has exited or closed the device";
    case AccessError::kFreeKey: return "the key has been invalidated, or its window is not bound";
    case AccessError::kMwAsLocalKey: return "the key is a window's, which only a peer can use";
    case AccessError::kOtherQp: return "the window is bound to another QP";
    case AccessError::kNotMw: return "no window has that key";
    case AccessError::kNotMr: return "the region to bind to is gone, or has been invalidated";
    case AccessError::kStillBound: return "a window of type 2 must be invalidated before it is bound again";
    case AccessError::kEmptyMw: return "a window of type 2 cannot be empty";
    case AccessError::kZeroBased:
      return "a zero-based region takes no window, and only a window of type 2 can be zero-based";
    case AccessError::kBadMwRights: return "mw_access_flags has a right that no window can have";
    case AccessError::kNotInvalidatable:
      return "only a window of type 2, or a region with ROCEMUDV_ACCESS_INVALIDATE, can be invalidated";
    case AccessError::kHasMws: return "windows are bound to the region";
  }
  return "unknown access error";
}

std::optional<AccessError> Pd::check(const SgList& buffer) const {
  for (const abi::Sge& sge : buffer.sges) {
    if (sge.length == 0) continue;
    if (const auto error = translate(sge, buffer).error) return error;
  }
  return std::nullopt;
}

DmaResult Pd::read(const SgList& buffer, MutableBytes bytes) const {
  return access_at_once<MutableBytes>(*this, buffer, {&bytes, 1});
}

DmaResult Pd::write(const SgList& buffer, std::span<const Bytes> pieces) const {
  return access_at_once(*this, buffer, pieces);
}

std::optional<AccessError> Pd::check_bind_target(const KeyTable::Entry* target, std::uint64_t address,
                                                 const abi::MwBindInfo& binding) const {
  if (target == nullptr || target->mw || !target->is_valid) return AccessError::kNotMr;
  if (!owns(*target)) return AccessError::kWrongPd;
  const Mr& mr = target->mr;
  const bool writes =
      !(Rights::from_bits(binding.access) & Rights{Access::kRemoteWrite, Access::kRemoteAtomic}).empty();
  if (!mr.access.has(Access::kBind) || (writes && !mr.access.has(Access::kLocalWrite)))
    return AccessError::kMissingRight;
  if (mr.access.has(Access::kZeroBased)) return AccessError::kZeroBased;
  if (!mr.contains(address, binding.length)) return AccessError::kOutOfRange;
  return std::nullopt;
}

std::optional<AccessError> Pd::bind(std::uint32_t next_key, std::uint64_t address,
                                    const abi::MwBindInfo& binding, QpSerial qp) const {
  KeyTable::Entry* mw = keys_.find_by_index(next_key);
  if (mw == nullptr || !mw->mw) return AccessError::kNotMw;
  if (!owns(*mw)) return AccessError::kWrongPd;

  // Programs pass an MR's access flags here, and LOCAL_WRITE means nothing to an MW.
  const Rights access = Rights::from_bits(binding.access).without({Access::kLocalWrite});
  if (!access.without(abi::kRemoteRights | Rights{Access::kZeroBased}).empty() ||
      access.has(Access::kFlushPersistent))
    return AccessError::kBadMwRights;
  const bool is_type_two = mw->mw == MwType::kTwo;
  if (is_type_two && mw->is_valid) return AccessError::kStillBound;
  if (is_type_two && binding.length == 0) return AccessError::kEmptyMw;
  if (!is_type_two && access.has(Access::kZeroBased)) return AccessError::kZeroBased;

  KeyTable::Entry* target = keys_.find(binding.mr_key);
  if (binding.length > 0) {
    if (const std::optional<AccessError> error = check_bind_target(target, address, binding)) return error;
  }
  mw->set_free();
  mw->vary_key(next_key);
  if (binding.length == 0) return std::nullopt;

  mw->mr = {.pd = mw->mr.pd,
            .access = access,
            .address = target->mr.address + (address - target->mr.iova),
            .length = binding.length,
            .iova = access.has(Access::kZeroBased) ? 0 : address,
            .space = target->mr.space};
  mw->is_valid = true;
  mw->owner = is_type_two ? qp : QpSerial::kNone;
  mw->bound_to = target->shared_from_this();
  ++target->bound_mws;
  return std::nullopt;
}

std::optional<AccessError> Pd::invalidate(std::uint32_t key, QpSerial qp, bool is_remote) const {
  KeyTable::Entry* entry = keys_.find(key);
  if (entry == nullptr) return AccessError::kUnknownKey;
  if (!owns(*entry)) return AccessError::kWrongPd;
  const Rights access = entry->mr.access;
  if (entry->mw != MwType::kTwo && !access.has(Access::kInvalidate)) return AccessError::kNotInvalidatable;
  if (is_remote && !entry->mw && (access & abi::kRemoteRights).empty()) return AccessError::kMissingRight;
  if (entry->owner != QpSerial::kNone && entry->owner != qp) return AccessError::kOtherQp;
  if (entry->bound_mws > 0) return AccessError::kHasMws;
  entry->set_free();
  return std::nullopt;
}

}  // namespace rocemu::memory
