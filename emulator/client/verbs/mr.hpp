// The library's side of a memory region.
#pragma once

#include "emulator/client/verbs/objects.hpp"

namespace rocemu::verbs {

struct Region : ibv_mr {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kRegion;

  Context& home;
  /// What it was registered with, for `ibv_rereg_mr` to change a part of.
  abi::RegisterRegion registration;
  std::unique_ptr<PageClaim> claim{};
};

ibv_mr* register_region(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access);

/// Leaves out the hints.
abi::Flags<abi::Access> to_rights(unsigned access);

/// Fills the domain in. `address` is the one that the program sees in the region.
std::unique_ptr<Region> make_region(ibv_pd* pd, void* address, abi::RegisterRegion request);

}  // namespace rocemu::verbs
