// Protection domains and memory regions.
#include <memory>

#include "emulator/verbs/domain.hpp"
#include "emulator/verbs/page_check.hpp"
#include "emulator/verbs/process.hpp"

namespace rocemu::verbs {
namespace {

struct Region : ibv_mr {
  Context& home;
};

abi::Flags<abi::Access> to_rights(unsigned access) {
  if ((access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED)) != 0) {
    throw abi::Refusal{EOPNOTSUPP,
                       "access has IBV_ACCESS_ON_DEMAND or IBV_ACCESS_ZERO_BASED, which are not supported"};
  }
  // Hints, and a right that programs ask for just in case.
  constexpr unsigned kIgnored = unsigned{IBV_ACCESS_OPTIONAL_RANGE} | IBV_ACCESS_HUGETLB | IBV_ACCESS_MW_BIND;
  return abi::Flags<abi::Access>::from_bits(access & ~kIgnored);
}

ibv_mr* register_region(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access) {
  return object_from("ibv_reg_mr", [&] {
    const abi::Flags<abi::Access> rights = to_rights(access);
    check_pages(address, length, rights.has(abi::Access::kLocalWrite));
    const Domain& domain = Domain::in_this_process(pd);
    auto region = std::make_unique<Region>(
        Region{{.context = pd->context, .pd = pd, .addr = address, .length = length}, domain.device()});
    const auto reply =
        domain.device().call(abi::RegisterRegion{.domain = domain.id(),
                                                 .access = rights,
                                                 .address = reinterpret_cast<std::uintptr_t>(address),
                                                 .length = length,
                                                 .iova = iova});
    region->handle = static_cast<std::uint32_t>(reply.handle);
    region->lkey = region->rkey = reply.key;
    return region;
  });
}

Domain create_domain(ibv_context* context, Context& home) {
  return {{.context = context, .handle = static_cast<std::uint32_t>(home.call(abi::CreateDomain{}).handle)},
          home};
}

}  // namespace

Domain& Domain::in_this_process(ibv_pd* pd) {
  if (pd == nullptr) throw abi::Refusal{EINVAL, "pd is null"};
  Domain& domain = *static_cast<Domain*>(pd);
  Context& home = Context::of(pd->context);
  const std::scoped_lock lock{Process::get().mutex};
  if (domain.device().is_inherited()) domain = create_domain(pd->context, home);
  return domain;
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return object_from(__func__,
                     [&] { return std::make_unique<Domain>(create_domain(context, Context::of(context))); });
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return destroy_object(__func__, abi::ObjectKind::kDomain, static_cast<Domain*>(pd), pd->handle);
}

// The parentheses keep the header's macros of the same names away.
ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return register_region(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr),
                         static_cast<unsigned>(access));
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, int access) {
  return register_region(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
  return register_region(pd, addr, length, iova, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return destroy_object(__func__, abi::ObjectKind::kRegion, static_cast<Region*>(mr), mr->handle);
}
