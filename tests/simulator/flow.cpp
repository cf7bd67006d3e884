#include "tests/simulator/flow.hpp"

#include "emulator/abi/errno_error.hpp"

namespace rocemu::test {

Endpoint::Endpoint(Host& owner, std::size_t station_index, abi::QpType type, Range area)
    : host{owner},
      station{station_index},
      memory{area},
      mr{host.register_mr(area)},
      cq{host.create_cq(2 * kQueueDepth)},
      qp{host.create_qp(type, cq, kQueueDepth)},
      receiver{is_xrc() ? host.create_qp(abi::QpType::kXrcReceive, cq, 0) : qp},
      next_free{area.address} {
  if (is_xrc()) receiver.receives = host.create_srq(kQueueDepth, &cq);
}

std::uint32_t Endpoint::add_key(Range range) {
  const abi::CreatedKey added = host.register_mr(
      range, Host::kAllAccess | abi::Flags{abi::Access::kInvalidate, abi::Access::kOnDemand});
  more_keys.push_back({abi::ObjectKind::kMr, added.handle});
  return added.key;
}

std::uint32_t Endpoint::add_mw() {
  const abi::CreatedKey added = host.context.serve(abi::AllocMw{host.pd, abi::MwType::kTwo});
  more_keys.push_back({abi::ObjectKind::kMw, added.handle});
  return added.key;
}

bool Endpoint::is_valid(std::uint32_t key, std::uint64_t address) const try {
  host.context.serve(abi::LocateOnDemand{.pd = host.pd, .sge = {.address = address, .key = key}});
  return true;
} catch (const abi::ErrnoError&) {
  return false;
}

void Endpoint::destroy_keys() {
  // An MW is destroyed before any MR that it is bound to.
  for (const abi::Destroy& request : more_keys) host.context.serve(request);
  host.context.serve(abi::Destroy{abi::ObjectKind::kMr, mr.handle});
}

Range Endpoint::allocate(std::uint32_t length) {
  const Range range{next_free, length};
  next_free = (range.end() + 16) & ~std::uint64_t{7};
  insist(next_free <= memory.end(), "the flows keep to their memory budgets");
  return range;
}

std::vector<abi::Sge> Endpoint::allocate_scattered(std::uint32_t length, SeededRandom& rng) {
  std::vector<abi::Sge> sges(rng.between(length == 0 ? 0 : 1, Host::kSges));
  for (abi::Sge& sge : sges) {
    const std::uint32_t part = &sge == &sges.back() ? length : rng.between(0, length);
    sge = {.address = allocate(part + 7).address + rng.between(0, 7), .length = part, .key = mr.key};
    length -= part;
  }
  return sges;
}

std::vector<std::byte> Endpoint::gather(std::span<const abi::Sge> sges, std::size_t length) const {
  std::vector<std::byte> bytes;
  for (const abi::Sge& sge : sges) {
    const Bytes part = host.memory.at({sge.address, sge.length});
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  bytes.resize(length);
  return bytes;
}

std::uint32_t FlowSetup::draw_length(std::uint32_t most) const {
  const std::uint32_t near_boundary = (rng.between(1, 3) * mtu) + rng.between(0, 2) - 1;
  const std::uint32_t any = rng.between(0, rng.percent(15) ? most : 3 * mtu);
  return std::min(most, rng.one_of({0U, 1U, rng.between(2, 64), near_boundary, near_boundary, any, any}));
}

}  // namespace rocemu::test
