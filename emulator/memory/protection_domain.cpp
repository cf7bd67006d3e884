#include "emulator/memory/protection_domain.hpp"

#include <array>

namespace rocemu::memory {
namespace {

/// Hands out a list of pieces in portions of any size, cutting a piece where a portion ends.
template <typename Piece>
class Portions {
 public:
  explicit Portions(std::span<const Piece> pieces) : pieces_{pieces}, remaining_{total_size(pieces)} {}

  std::size_t remaining() const { return remaining_; }

  std::span<const Piece> take(std::size_t size) {
    remaining_ -= size;
    std::size_t count = 0;
    while (size > 0) {
      const Piece rest = pieces_.front().subspan(used_);
      const std::size_t taken = std::min(size, rest.size());
      portion_.at(count++) = rest.first(taken);
      size -= taken;
      used_ += taken;
      if (taken == rest.size()) {
        pieces_ = pieces_.subspan(1);
        used_ = 0;
      }
    }
    return std::span{portion_}.first(count);
  }

 private:
  std::span<const Piece> pieces_;
  std::size_t remaining_;
  std::size_t used_ = 0;
  std::array<Piece, kMaxPieces> portion_;
};

}  // namespace

std::string_view describe(Fault fault) {
  switch (fault) {
    case Fault::kUnknownKey: return "no region has that key";
    case Fault::kWrongDomain: return "the region belongs to another protection domain";
    case Fault::kOutOfRange: return "the range is not inside the region";
    case Fault::kMissingRight: return "the region was registered without that right";
    case Fault::kUnreachable: return "the memory is no longer mapped";
    case Fault::kClientGone: return "the program has exited or closed the device";
    case Fault::kFreeKey: return "the key has been invalidated, or its window is not bound";
    case Fault::kWindowAsLocalKey: return "the key is a window's, which only a peer can use";
    case Fault::kOtherQp: return "the window is bound to another QP";
    case Fault::kNotWindow: return "no window has that key";
    case Fault::kNotRegion: return "the region to bind to is gone, or has been invalidated";
    case Fault::kStillBound: return "a window of type 2 must be invalidated before it is bound again";
    case Fault::kEmptyWindow: return "a window of type 2 cannot be empty";
    case Fault::kZeroBased:
      return "a zero-based region takes no window, and only a window of type 2 can be zero-based";
    case Fault::kBadWindowRights: return "mw_access_flags has a right that no window can have";
    case Fault::kNotInvalidatable:
      return "only a window of type 2, or a region with ROCEMUDV_ACCESS_INVALIDATE, can be invalidated";
    case Fault::kHasWindows: return "windows are bound to the region";
  }
  return "unknown fault";
}

ProtectionDomain::Translation ProtectionDomain::translate(const abi::Segment& segment,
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

std::optional<Fault> ProtectionDomain::check(const Buffer& buffer) const {
  for (const abi::Segment& segment : buffer.segments) {
    if (segment.length == 0) continue;
    if (const auto fault = translate(segment, buffer).fault) return fault;
  }
  return std::nullopt;
}

template <typename Piece, typename Move>
Transfer ProtectionDomain::transfer(const Buffer& buffer, std::uint64_t offset, std::span<const Piece> pieces,
                                    Move move) const {
  Portions<Piece> portions{pieces};
  std::size_t done = 0;
  for (const abi::Segment& segment : buffer.segments) {
    if (portions.remaining() == 0) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const Translation target = translate(segment, buffer);
    if (target.fault) return {.bytes = done, .fault = target.fault};
    const std::size_t wanted = std::min<std::size_t>(segment.length - offset, portions.remaining());
    AddressSpace& space = *target.region->space;
    const std::size_t moved = move(space, target.address + offset, portions.take(wanted));
    done += moved;
    if (moved < wanted)
      return {.bytes = done, .fault = space.is_gone() ? Fault::kClientGone : Fault::kUnreachable};
    offset = 0;
  }
  if (portions.remaining() > 0) return {.bytes = done, .fault = Fault::kOutOfRange};
  return {.bytes = done};
}

Transfer ProtectionDomain::read(const Buffer& buffer, std::uint64_t offset,
                                std::span<const MutableBytes> pieces) const {
  return transfer(buffer, offset, pieces, [](AddressSpace& space, std::uint64_t address, auto portion) {
    return space.read(address, portion);
  });
}

Transfer ProtectionDomain::write(const Buffer& buffer, std::uint64_t offset,
                                 std::span<const Bytes> pieces) const {
  return transfer(buffer, offset, pieces, [](AddressSpace& space, std::uint64_t address, auto portion) {
    return space.write(address, portion);
  });
}

}  // namespace rocemu::memory
