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
  }
  return "unknown fault";
}

ProtectionDomain::Translation ProtectionDomain::translate(const abi::Segment& segment,
                                                          abi::Flags<abi::Access> rights) const {
  const Region* region = keys_.find(segment.key);
  if (region == nullptr) return {.fault = Fault::kUnknownKey};
  if (region->domain.get() != this) return {.fault = Fault::kWrongDomain};
  // An address below the region wraps to an offset that is too large.
  const std::uint64_t offset = segment.address - region->iova;
  if (offset > region->length || segment.length > region->length - offset)
    return {.fault = Fault::kOutOfRange};
  if (!rights.without(region->access).empty()) return {.fault = Fault::kMissingRight};
  return {.address = region->address + offset};
}

std::optional<Fault> ProtectionDomain::check(const Buffer& buffer) const {
  for (const abi::Segment& segment : buffer.segments) {
    if (segment.length == 0) continue;
    if (const auto fault = translate(segment, buffer.rights).fault) return fault;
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
    const Translation target = translate(segment, buffer.rights);
    if (target.fault) return {.bytes = done, .fault = target.fault};
    const std::size_t wanted = std::min<std::size_t>(segment.length - offset, portions.remaining());
    const std::size_t moved = move(target.address + offset, portions.take(wanted));
    done += moved;
    if (moved < wanted)
      return {.bytes = done, .fault = space_.is_gone() ? Fault::kClientGone : Fault::kUnreachable};
    offset = 0;
  }
  if (portions.remaining() > 0) return {.bytes = done, .fault = Fault::kOutOfRange};
  return {.bytes = done};
}

Transfer ProtectionDomain::read(const Buffer& buffer, std::uint64_t offset,
                                std::span<const MutableBytes> pieces) const {
  return transfer(buffer, offset, pieces,
                  [&](std::uint64_t address, auto portion) { return space_.read(address, portion); });
}

Transfer ProtectionDomain::write(const Buffer& buffer, std::uint64_t offset,
                                 std::span<const Bytes> pieces) const {
  return transfer(buffer, offset, pieces,
                  [&](std::uint64_t address, auto portion) { return space_.write(address, portion); });
}

}  // namespace rocemu::memory
