#include "emulator/client/verbs/pd.hpp"

#include <fcntl.h>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"

namespace rocemu::client::verbs {

VerbsPd::VerbsPd(ibv_context* opened, UserContext& owner, abi::Handle created, VerbsPd* its_base,
                 VerbsTd* its_thread_domain)
    : ibv_pd{.context = opened, .handle = raw(created)},
      ucontext{owner},
      base{its_base},
      thread_domain{its_thread_domain} {
  if (thread_domain != nullptr) ++thread_domain->users;
}

VerbsPd::~VerbsPd() {
  if (thread_domain != nullptr) --thread_domain->users;
}

void VerbsPd::renew_if_inherited(UserContext& current, VerbsState& state) {
  if (!ucontext.get().is_inherited()) return;
  const abi::Handle created =
      current.call(abi::AllocPd{.base = base != nullptr ? base->id() : abi::Handle::kNone}).handle;
  handle = raw(created);
  ucontext = current;
  ObjectRecord& record = state.objects.at(this);
  record.handle = created;
  record.ucontext = &current;
  if (base != nullptr) record.uses = {base->id()};
}

VerbsPd& VerbsPd::in_this_process(ibv_pd* pd) {
  auto& verbs_pd = validated<VerbsPd>(pd, "pd");
  UserContext& ucontext = ucontext_of(pd->context);
  const Locked<VerbsState> process;
  if (verbs_pd.base != nullptr) verbs_pd.base->renew_if_inherited(ucontext, *process);
  verbs_pd.renew_if_inherited(ucontext, *process);
  return verbs_pd;
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* init) {
  return object_from(Verb{"ibv_alloc_td", context}, [&] {
    if (init->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    auto thread_domain = std::make_unique<VerbsTd>();
    thread_domain->context = context;
    return thread_domain;
  });
}

int dealloc_td(ibv_td* td) {
  return errno_from(Verb{"ibv_dealloc_td", td}, [&] {
    auto* thread_domain = static_cast<VerbsTd*>(td);
    if (thread_domain->users > 0)
      throw abi::ErrnoError{
          EBUSY, "the thread domain is still used by " + counted(thread_domain->users, "parent domain")};
    delete thread_domain;
  });
}

// The allocators are never called, since rings must lie in memory that the daemon shares.
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* init) {
  return object_from(Verb{"ibv_alloc_parent_domain", context}, [&] {
    constexpr unsigned kKnown =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    if ((init->comp_mask & ~kKnown) != 0)
      throw abi::ErrnoError{EOPNOTSUPP, "comp_mask has a bit that is not supported"};
    VerbsPd& base = VerbsPd::in_this_process(init->pd);
    if (base.base != nullptr) throw abi::ErrnoError{EINVAL, "pd is itself a parent domain"};
    UserContext& ucontext = ucontext_of(context);
    const abi::Handle handle =
        ucontext.call(abi::AllocPd{.base = handle_in<VerbsPd>(ucontext, init->pd, "pd")}).handle;
    const auto build = [&] {
      return std::make_unique<VerbsPd>(context, ucontext, handle, &base, static_cast<VerbsTd*>(init->td));
    };
    return adopt<VerbsPd>(ucontext, handle, {base.id()}, build, abi::ObjectKind::kParentDomain);
  });
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* init) {
  return object_from(Verb{"ibv_open_xrcd", context}, [&] {
    if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
      throw abi::ErrnoError{EINVAL, "comp_mask must be IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS"};
    const bool has_file = init->fd != -1;
    if (has_file) os::checked(fcntl(init->fd, F_GETFD), "fd is not open");
    UserContext& ucontext = ucontext_of(context);
    const abi::OpenXrcDomain request{.may_create = (init->oflags & O_CREAT) != 0,
                                     .must_create = (init->oflags & O_EXCL) != 0};
    const abi::Handle handle = ucontext.call(request, {}, {&init->fd, has_file ? 1U : 0U}).handle;
    return adopt<VerbsXrcd>(ucontext, handle, {},
                            [&] { return std::make_unique<VerbsXrcd>(VerbsXrcd{{context}, ucontext}); });
  });
}

int close_xrcd(ibv_xrcd* xrcd) { return destroy_object<VerbsXrcd>("ibv_close_xrcd", xrcd); }

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return object_from(Verb{__func__, context}, [&] {
    UserContext& ucontext = ucontext_of(context);
    const abi::Handle handle = ucontext.call(abi::AllocPd{}).handle;
    return adopt<VerbsPd>(ucontext, handle, {},
                          [&] { return std::make_unique<VerbsPd>(context, ucontext, handle); });
  });
}

int ibv_dealloc_pd(ibv_pd* pd) { return destroy_object<VerbsPd>(__func__, pd); }
