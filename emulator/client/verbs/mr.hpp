// The library's side of a memory region.
#pragma once

#include "emulator/abi/control.hpp"
#include "emulator/client/pages/page_claim.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::client::verbs {

struct VerbsMr : ibv_mr {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMr;

  void prepare_to_destroy() const;
  void finish_destroying() const;

  UserContext& ucontext;
  /// The request that registered the MR. `ibv_rereg_mr` changes a part of it and sends it again.
  abi::RegisterMr registration;
  std::unique_ptr<pages::PageClaim> claim{};
  /// For a dma-buf, the mapping through which the daemon reaches it.
  std::unique_ptr<std::byte, os::Unmap> mapping{};
};

ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access);

ibv_mr* register_dma_buf(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                         unsigned access);

/// Drops the flags that are only hints, such as IBV_ACCESS_RELAXED_ORDERING.
abi::Flags<abi::Access> to_access_flags(unsigned access);

/// Registers the request in `pd`. `address` becomes the `addr` that the program sees in the MR.
std::unique_ptr<VerbsMr> make_mr(ibv_pd* pd, void* address, abi::RegisterMr request);

}  // namespace rocemu::client::verbs
