#include "emulator/client/verbs/mr.hpp"

#include <rocemu/dv.h>

#include "emulator/client/pages/page_check.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::verbs {
namespace {

void check_pages_of(const abi::RegisterMr& request) {
  if (!request.access.has(abi::Access::kOnDemand))
    check_pages(request.address, request.length, request.access.has(abi::Access::kLocalWrite));
}

/// A region's pages, from before the daemon knows it.
class Backing {
 public:
  Backing(Context& home, const abi::RegisterMr& request) : home_{home} {
    if (request.is_null != 0 || request.device_memory != abi::Handle::kNone) return;
    claim_ = std::make_unique<PageClaim>(Range{request.address, request.address + request.length},
                                         home.moves_private_pages());
    // The general path always works, so what fails here is only slower.
    try {
      if (!request.access.has(abi::Access::kOnDemand)) pages_ = claim_->share();
    } catch (const std::system_error& error) {
      explain(error);
    }
  }

  std::unique_ptr<PageClaim> hand_over_to(abi::Handle region) {
    try {
      if (pages_)
        home_.call(abi::MapMr{.mr = region,
                              .is_writable = pages_->is_writable ? 1U : 0U,
                              .address = pages_->range.start,
                              .length = pages_->range.size(),
                              .offset = pages_->offset},
                   {}, {&pages_->descriptor, 1});
    } catch (const std::exception& error) {
      explain(error);
    }
    return std::move(claim_);
  }

 private:
  static void explain(const std::exception& error) {
    os::log(os::LogLevel::kDebug, std::string{"a region takes the general path: "} + error.what());
  }

  Context& home_;
  std::unique_ptr<PageClaim> claim_;
  std::optional<SharedPages> pages_;
};

/// What libibverbs checks before it asks the device.
void check_reregistration(const Mr& region, unsigned flags, const void* address, std::size_t length,
                          unsigned access) {
  if (region.registration.is_null != 0)
    throw abi::ErrnoError{EINVAL, "the null region cannot be registered again"};
  if ((flags & ~unsigned{IBV_REREG_MR_FLAGS_SUPPORTED}) != 0)
    throw abi::ErrnoError{EINVAL, "flags has an unknown bit"};
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0))
    throw abi::ErrnoError{EINVAL, "addr and length must not be zero"};
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0 && access != 0)
    throw abi::ErrnoError{EINVAL, "access needs IBV_REREG_MR_CHANGE_ACCESS"};
}

UsedHandles handles_used_by(const abi::RegisterMr& region) {
  return region.is_null != 0 ? UsedHandles{} : UsedHandles{region.pd, region.device_memory};
}

void reregister(Mr& region, unsigned flags, ibv_pd* pd, void* address, std::size_t length, unsigned access) {
  if (flags == 0) throw abi::ErrnoError{EINVAL, "flags must name what to change"};
  const bool changes_pd = (flags & IBV_REREG_MR_CHANGE_PD) != 0;
  const bool changes_range = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  const bool changes_access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;

  abi::RegisterMr anew = region.registration;
  if (changes_pd) anew.pd = handle_in<Pd>(region.home, pd, "pd");
  if (changes_access) anew.access = to_rights(access);
  if (changes_range) {
    anew.address = anew.iova = reinterpret_cast<std::uintptr_t>(address);
    anew.length = length;
  }
  check_pages_of(anew);
  Backing backing{region.home, anew};
  region.home.call(abi::ReregisterMr{.mr = abi::Handle{region.handle}, .anew = anew});
  region.claim = backing.hand_over_to(abi::Handle{region.handle});

  enrol(&region, {.kind = Mr::kKind,
                  .handle = abi::Handle{region.handle},
                  .home = &region.home,
                  .uses = handles_used_by(anew)});
  region.registration = anew;
  if (changes_pd) region.pd = pd;
  if (changes_range) region.addr = address;
  region.length = anew.length;
}

}  // namespace

ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access) {
  return object_from("ibv_reg_mr", [&] {
    const abi::RegisterMr request{.access = to_rights(access),
                                  .address = reinterpret_cast<std::uintptr_t>(address),
                                  .length = length,
                                  .iova = iova};
    if (request.access.has(abi::Access::kOnDemand) && address == nullptr && length == SIZE_MAX)
      throw abi::ErrnoError{EOPNOTSUPP, "an implicit on-demand region is not supported"};
    check_pages_of(request);
    return make_region(pd, address, request);
  });
}

abi::Flags<abi::Access> to_rights(unsigned access) {
  constexpr unsigned kHints =
      (unsigned{IBV_ACCESS_OPTIONAL_RANGE} | IBV_ACCESS_HUGETLB) & ~unsigned{ROCEMUDV_ACCESS_INVALIDATE};
  return abi::Flags<abi::Access>::from_bits(access & ~kHints);
}

std::unique_ptr<Mr> make_region(ibv_pd* pd, void* address, abi::RegisterMr request) {
  const Pd& domain = Pd::in_this_process(pd);
  request.pd = domain.id();
  Backing backing{domain.device(), request};
  const abi::CreatedKey created = domain.device().call(request);
  const ibv_mr visible{.context = pd->context,
                       .pd = pd,
                       .addr = address,
                       .length = request.length,
                       .handle = raw(created.handle),
                       .lkey = created.key,
                       .rkey = created.key};
  return adopt<Mr>(domain.device(), created.handle, handles_used_by(request), [&] {
    return std::make_unique<Mr>(Mr{visible, domain.device(), request, backing.hand_over_to(created.handle)});
  });
}

ibv_mr* alloc_null_mr(ibv_pd* pd) {
  return object_from("ibv_alloc_null_mr",
                     [&] { return make_region(pd, nullptr, {.length = SIZE_MAX, .is_null = 1}); });
}

// The work is done at once, whether or not it is waited for. The engine keeps no page table to fill.
int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* sges,
              std::uint32_t count) {
  return status_of("ibv_advise_mr", [&] {
    const bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    const bool faults = writes || advice == IBV_ADVISE_MR_ADVICE_PREFETCH;
    if (!faults && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
      throw abi::ErrnoError{EOPNOTSUPP, "advice is not supported"};
    if ((flags & ~unsigned{IBV_ADVISE_MR_FLAG_FLUSH}) != 0)
      throw abi::ErrnoError{EINVAL, "flags has an unknown bit"};
    const Pd& domain = Pd::in_this_process(pd);
    for (const ibv_sge& sge : std::span{sges, count}) {
      abi::LocateOnDemand request{.pd = domain.id(), .sge = std::bit_cast<abi::Sge>(sge)};
      request.rights.set(abi::Access::kLocalWrite, writes);
      const std::uint64_t address = domain.device().call(request).address;
      try {
        if (faults) check_pages(address, sge.length, writes);
      } catch (const abi::ErrnoError&) {
        if (flags != 0) throw;
      }
    }
  });
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

// The parentheses keep the header's macros of the same names away.
ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return register_mr(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), static_cast<unsigned>(access));
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, int access) {
  return register_mr(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
  return register_mr(pd, addr, length, iova, access);
}

// A failure changes nothing here, although after ERR_CMD a program may not count on that.
int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, std::size_t length, int access) {
  int failure = IBV_REREG_MR_ERR_INPUT;
  const int error = status_of(__func__, [&] {
    look_up(mr, Mr::kKind, "mr", EINVAL);
    check_reregistration(*static_cast<Mr*>(mr), static_cast<unsigned>(flags), addr, length,
                         static_cast<unsigned>(access));
    failure = IBV_REREG_MR_ERR_CMD;
    reregister(live<Mr>(mr, "mr"), static_cast<unsigned>(flags), pd, addr, length,
               static_cast<unsigned>(access));
  });
  return error != 0 ? failure : 0;
}

int ibv_dereg_mr(ibv_mr* mr) { return destroy_object<Mr>(__func__, mr); }
