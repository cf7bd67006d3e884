#include "emulator/client/verbs/mr.hpp"

#include <rocemu/dv.h>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/page_check.hpp"
#include "emulator/client/pages/page_claim.hpp"
#include "emulator/client/pages/shared_pages.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::verbs {
namespace {

void check_pages_of(const abi::RegisterMr& request) {
  if (!request.access.has(abi::Access::kOnDemand))
    pages::check_pages(request.address, request.length, request.access.has(abi::Access::kLocalWrite));
}

/// Prepares an MR's pages before the daemon learns of the MR, and afterwards offers them to the daemon for
/// mapping.
class MrPages {
 public:
  MrPages(UserContext& ucontext, const abi::RegisterMr& request) : ucontext_{ucontext} {
    if (request.is_null != 0 || request.device_memory != abi::Handle::kNone || request.is_implicit()) return;
    claim_ = std::make_unique<pages::PageClaim>(
        pages::AddressRange{request.address, request.address + request.length},
        ucontext.moves_private_pages());
    // The daemon can always reach the MR through system calls, so a failure here only costs speed.
    try {
      if (!request.access.has(abi::Access::kOnDemand)) pages_ = claim_->share();
    } catch (const std::system_error& error) {
      explain(error);
    }
  }

  std::unique_ptr<pages::PageClaim> offer_to_daemon(abi::Handle mr) {
    try {
      if (pages_)
        ucontext_.call(abi::MapMr{.mr = mr,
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

  UserContext& ucontext_;
  std::unique_ptr<pages::PageClaim> claim_;
  std::optional<pages::SharedPages> pages_;
};

/// These are the checks that libibverbs makes before it asks the device.
void check_reregistration(const VerbsMr& ours, unsigned flags, const void* address, std::size_t length,
                          unsigned access) {
  if (ours.registration.is_null != 0 || ours.registration.is_dma_buf != 0)
    throw abi::ErrnoError{EINVAL, "neither the null region nor that of a dma-buf can be registered again"};
  if ((flags & ~unsigned{IBV_REREG_MR_FLAGS_SUPPORTED}) != 0)
    throw abi::ErrnoError{EINVAL, "flags has an unknown bit"};
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0))
    throw abi::ErrnoError{EINVAL, "addr and length must not be zero"};
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0 && access != 0)
    throw abi::ErrnoError{EINVAL, "access needs IBV_REREG_MR_CHANGE_ACCESS"};
}

UsedHandles handles_used_by(const abi::RegisterMr& request) {
  return request.is_null != 0 ? UsedHandles{} : UsedHandles{request.pd, request.device_memory};
}

void reregister(VerbsMr& ours, unsigned flags, ibv_pd* pd, void* address, std::size_t length,
                unsigned access) {
  if (flags == 0) throw abi::ErrnoError{EINVAL, "flags must name what to change"};
  const bool changes_pd = (flags & IBV_REREG_MR_CHANGE_PD) != 0;
  const bool changes_range = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  const bool changes_access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;

  abi::RegisterMr changed = ours.registration;
  if (changes_pd) changed.pd = handle_in<VerbsPd>(ours.ucontext, pd, "pd");
  if (changes_access) changed.access = to_access_flags(access);
  if (changes_range) {
    changed.address = changed.iova = reinterpret_cast<std::uintptr_t>(address);
    changed.length = length;
  }
  check_pages_of(changed);
  check::Checker* checker = check::Checker::get();
  if (checker != nullptr) checker->admit_mr(ours.ucontext, changed, ours.lkey);
  ours.prepare_to_destroy();
  MrPages mr_pages{ours.ucontext, changed};
  ours.ucontext.call(abi::ReregisterMr{.mr = abi::Handle{ours.handle}, .replacement = changed});
  if (checker != nullptr) checker->remove_mr(ours.ucontext, ours.lkey, /*is_replaced=*/true);
  ours.claim = mr_pages.offer_to_daemon(abi::Handle{ours.handle});
  if (checker != nullptr) checker->add_mr(ours.ucontext, {abi::Handle{ours.handle}, ours.lkey}, changed);

  register_object(&ours, {.kind = VerbsMr::kKind,
                          .handle = abi::Handle{ours.handle},
                          .ucontext = &ours.ucontext,
                          .uses = handles_used_by(changed)});
  ours.registration = changed;
  if (changes_pd) ours.pd = pd;
  if (changes_range) ours.addr = address;
  ours.length = changed.length;
}

}  // namespace

void VerbsMr::prepare_to_destroy() const {
  if (check::Checker* checker = check::Checker::get()) checker->prepare_to_remove_mr(ucontext, lkey);
}

void VerbsMr::finish_destroying() const {
  if (check::Checker* checker = check::Checker::get())
    checker->remove_mr(ucontext, lkey, /*is_replaced=*/false);
}

ibv_mr* register_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access) {
  return object_from(Verb{"ibv_reg_mr", pd}, [&] {
    const abi::RegisterMr request{.access = to_access_flags(access),
                                  .address = reinterpret_cast<std::uintptr_t>(address),
                                  .length = length,
                                  .iova = iova};
    check_pages_of(request);
    return make_mr(pd, address, request);
  });
}

abi::Flags<abi::Access> to_access_flags(unsigned access) {
  constexpr unsigned kHints =
      (unsigned{IBV_ACCESS_OPTIONAL_RANGE} | IBV_ACCESS_HUGETLB) & ~unsigned{ROCEMUDV_ACCESS_INVALIDATE};
  return abi::Flags<abi::Access>::from_bits(access & ~kHints);
}

std::unique_ptr<VerbsMr> make_mr(ibv_pd* pd, void* address, abi::RegisterMr request) {
  const VerbsPd& verbs_pd = VerbsPd::in_this_process(pd);
  UserContext& ucontext = verbs_pd.ucontext;
  request.pd = verbs_pd.id();
  check::Checker* checker = check::Checker::get();
  if (checker != nullptr) checker->admit_mr(ucontext, request);
  MrPages mr_pages{ucontext, request};
  const abi::CreatedKey created = ucontext.call(request);
  const ibv_mr visible{.context = pd->context,
                       .pd = pd,
                       .addr = address,
                       .length = request.length,
                       .handle = raw(created.handle),
                       .lkey = created.key,
                       .rkey = created.key};
  return adopt<VerbsMr>(ucontext, created.handle, handles_used_by(request), [&] {
    auto mr = std::make_unique<VerbsMr>(
        VerbsMr{visible, ucontext, request, mr_pages.offer_to_daemon(created.handle)});
    if (checker != nullptr) checker->add_mr(ucontext, created, request);
    return mr;
  });
}

ibv_mr* alloc_null_mr(ibv_pd* pd) {
  return object_from(Verb{"ibv_alloc_null_mr", pd},
                     [&] { return make_mr(pd, nullptr, {.length = SIZE_MAX, .is_null = 1}); });
}

// The prefetch happens at once, with or without IBV_ADVISE_MR_FLAG_FLUSH. The device has no page table to
// fill.
int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* sges,
              std::uint32_t count) {
  return errno_from(Verb{"ibv_advise_mr", pd}, [&] {
    const bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    const bool faults = writes || advice == IBV_ADVISE_MR_ADVICE_PREFETCH;
    if (!faults && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
      throw abi::ErrnoError{EOPNOTSUPP, "advice is not supported"};
    if ((flags & ~unsigned{IBV_ADVISE_MR_FLAG_FLUSH}) != 0)
      throw abi::ErrnoError{EINVAL, "flags has an unknown bit"};
    const VerbsPd& verbs_pd = VerbsPd::in_this_process(pd);
    UserContext& ucontext = verbs_pd.ucontext;
    for (const ibv_sge& sge : std::span{sges, count}) {
      abi::LocateOnDemand request{.pd = verbs_pd.id(), .sge = std::bit_cast<abi::Sge>(sge)};
      request.rights.set(abi::Access::kLocalWrite, writes);
      const std::uint64_t address = ucontext.call(request).address;
      try {
        if (faults) pages::check_pages(address, sge.length, writes);
      } catch (const abi::ErrnoError&) {
        if (flags != 0) throw;
      }
    }
  });
}

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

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

// A failure leaves the MR unchanged, although verbs does not promise that after IBV_REREG_MR_ERR_CMD.
int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, std::size_t length, int access) {
  int failure = IBV_REREG_MR_ERR_INPUT;
  const int error = errno_from(Verb{__func__, mr}, [&] {
    find_record(mr, VerbsMr::kKind, "mr", EINVAL);
    check_reregistration(*static_cast<VerbsMr*>(mr), static_cast<unsigned>(flags), addr, length,
                         static_cast<unsigned>(access));
    failure = IBV_REREG_MR_ERR_CMD;
    reregister(validated<VerbsMr>(mr, "mr"), static_cast<unsigned>(flags), pd, addr, length,
               static_cast<unsigned>(access));
  });
  return error != 0 ? failure : 0;
}

int ibv_dereg_mr(ibv_mr* mr) { return destroy_object<VerbsMr>(__func__, mr); }
