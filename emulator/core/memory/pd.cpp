#include "emulator/core/memory/pd.hpp"

#include "emulator/core/memory/dma_batch.hpp"

namespace rocemu::memory {
namespace {

template <typename Piece>
Transfer move_at_once(const Pd& pd, const SgList& buffer, std::span<const Piece> pieces) {
  DmaBatch<Piece, 4> moves;
  const Transfer checked = moves.add(pd, buffer, 0, pieces);
  return checked.fault ? Transfer{.fault = checked.fault} : moves.run();
}

}  // namespace

std::string_view describe(Fault fault) {
  switch (fault) {
    case Fault::kUnknownKey: return "no region has that key";
    case Fault::kWrongPd: return "the region belongs to another protection domain";
    case Fault::kOutOfRange: return "the range is not inside the region";
    case Fault::kMissingRight: return "the region was registered without that right";
    case Fault::kUnreachable: return "the memory is no longer mapped";
    case Fault::kClientGone: return "the program has exited or closed the device";
    case Fault::kFreeKey: return "the key has been invalidated, or its window is not bound";
    case Fault::kMwAsLocalKey: return "the key is a window's, which only a peer can use";
    case Fault::kOtherQp: return "the window is bound to another QP";
    case Fault::kNotMw: return "no window has that key";
    case Fault::kNotMr: return "the region to bind to is gone, or has been invalidated";
    case Fault::kStillBound: return "a window of type 2 must be invalidated before it is bound again";
    case Fault::kEmptyMw: return "a window of type 2 cannot be empty";
    case Fault::kZeroBased:
      return "a zero-based region takes no window, and only a window of type 2 can be zero-based";
    case Fault::kBadMwRights: return "mw_access_flags has a right that no window can have";
    case Fault::kNotInvalidatable:
      return "only a window of type 2, or a region with ROCEMUDV_ACCESS_INVALIDATE, can be invalidated";
    case Fault::kHasMws: return "windows are bound to the region";
  }
  return "unknown fault";
}

std::optional<Fault> Pd::check(const SgList& buffer) const {
  for (const abi::Sge& sge : buffer.sges) {
    if (sge.length == 0) continue;
    if (const auto fault = translate(sge, buffer).fault) return fault;
  }
  return std::nullopt;
}

Transfer Pd::read(const SgList& buffer, MutableBytes bytes) const {
  return move_at_once<MutableBytes>(*this, buffer, {&bytes, 1});
}

Transfer Pd::write(const SgList& buffer, std::span<const Bytes> pieces) const {
  return move_at_once(*this, buffer, pieces);
}

}  // namespace rocemu::memory
