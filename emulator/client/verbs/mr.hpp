// The library's side of a memory region.
#pragma once

#include "emulator/client/verbs/object_table.hpp"

namespace rocemu::verbs {

struct Mr : ibv_mr {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMr;

  Context& home;
  /// What it was registered with, for `ibv_rereg_mr` to change a part of.
  abi::RegisterMr registration;
  std::unique_ptr<PageClaim> claim{};
};

ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access);

/// Leaves out the hints.
abi::Flags<abi::Access> to_rights(unsigned access);

/// Fills the domain in. `address` is the one that the program sees in the region.
std::unique_ptr<Mr> make_region(ibv_pd* pd, void* address, abi::RegisterMr request);

}  // namespace rocemu::verbs
