#include "tests/simulator/flow.hpp"

namespace rocemu::test {

Endpoint::Endpoint(Host& owner, std::size_t station_index, abi::QpType type, Range area)
    : host{owner},
      station{station_index},
      memory{area},
      region{host.register_region(area)},
      cq{host.create_cq(2 * kQueueDepth)},
      qp{host.create_qp(type, cq, kQueueDepth)},
      next_free{area.address} {}

Range Endpoint::allocate(std::uint32_t length) {
  const Range range{next_free, length};
  next_free = (range.end() + 16) & ~std::uint64_t{7};
  insist(next_free <= memory.end(), "the flows keep to their memory budgets");
  return range;
}

std::vector<abi::Segment> Endpoint::allocate_scattered(std::uint32_t length, Dice& dice) {
  std::vector<abi::Segment> segments(dice.between(length == 0 ? 0 : 1, Host::kSegments));
  for (abi::Segment& segment : segments) {
    const std::uint32_t part = &segment == &segments.back() ? length : dice.between(0, length);
    segment = {.address = allocate(part + 7).address + dice.between(0, 7), .length = part, .key = region.key};
    length -= part;
  }
  return segments;
}

std::vector<std::byte> Endpoint::gather(std::span<const abi::Segment> segments, std::size_t length) const {
  std::vector<std::byte> bytes;
  for (const abi::Segment& segment : segments) {
    const Bytes part = host.memory.at({segment.address, segment.length});
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  bytes.resize(length);
  return bytes;
}

std::uint32_t FlowSetup::draw_length(std::uint32_t most) const {
  const std::uint32_t near_boundary = (dice.between(1, 3) * mtu) + dice.between(0, 2) - 1;
  const std::uint32_t any = dice.between(0, dice.percent(15) ? most : 3 * mtu);
  return std::min(most, dice.one_of({0U, 1U, dice.between(2, 64), near_boundary, near_boundary, any, any}));
}

}  // namespace rocemu::test
