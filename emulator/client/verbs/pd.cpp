#include "emulator/client/verbs/pd.hpp"

#include <fcntl.h>

#include "emulator/client/verbs/context_ops.hpp"

namespace rocemu::verbs {

Pd::Pd(ibv_context* opened, Context& device, abi::Handle created, Pd* its_base, ThreadDomain* its_threads)
    : ibv_pd{.context = opened, .handle = raw(created)}, home{device}, base{its_base}, threads{its_threads} {
  if (threads != nullptr) ++threads->users;
}

Pd::~Pd() {
  if (threads != nullptr) --threads->users;
}

void Pd::renew_if_inherited(Context& device, Process& process) {
  if (!home.get().is_inherited()) return;
  const abi::Handle created =
      device.call(abi::AllocPd{.base = base != nullptr ? base->id() : abi::Handle::kNone}).handle;
  handle = raw(created);
  home = device;
  Enrolment& enrolment = process.objects.at(this);
  enrolment.handle = created;
  enrolment.home = &device;
  if (base != nullptr) enrolment.uses = {base->id()};
}

Pd& Pd::in_this_process(ibv_pd* pd) {
  auto& domain = live<Pd>(pd, "pd");
  Context& device = Context::of(pd->context);
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  if (domain.base != nullptr) domain.base->renew_if_inherited(device, process);
  domain.renew_if_inherited(device, process);
  return domain;
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* init) {
  return object_from("ibv_alloc_td", [&] {
    if (init->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    auto threads = std::make_unique<ThreadDomain>();
    threads->context = context;
    return threads;
  });
}

int dealloc_td(ibv_td* td) {
  return status_of("ibv_dealloc_td", [&] {
    auto* threads = static_cast<ThreadDomain*>(td);
    if (threads->users > 0)
      throw abi::ErrnoError{EBUSY,
                            "the thread domain is still used by " + counted(threads->users, "parent domain")};
    delete threads;
  });
}

// The allocators are never called, since rings must lie in memory that the daemon shares.
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* init) {
  return object_from("ibv_alloc_parent_domain", [&] {
    constexpr unsigned kKnown =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    if ((init->comp_mask & ~kKnown) != 0)
      throw abi::ErrnoError{EOPNOTSUPP, "comp_mask has a bit that is not supported"};
    Pd& base = Pd::in_this_process(init->pd);
    if (base.base != nullptr) throw abi::ErrnoError{EINVAL, "pd is itself a parent domain"};
    Context& device = Context::of(context);
    const abi::Handle handle =
        device.call(abi::AllocPd{.base = handle_in<Pd>(device, init->pd, "pd")}).handle;
    const auto build = [&] {
      return std::make_unique<Pd>(context, device, handle, &base, static_cast<ThreadDomain*>(init->td));
    };
    return adopt<Pd>(device, handle, {base.id()}, build, abi::ObjectKind::kParentDomain);
  });
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* init) {
  return object_from("ibv_open_xrcd", [&] {
    if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
      throw abi::ErrnoError{EINVAL, "comp_mask must be IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS"};
    const bool has_file = init->fd != -1;
    if (has_file) os::checked(fcntl(init->fd, F_GETFD), "fd is not open");
    Context& device = Context::of(context);
    const abi::OpenXrcDomain request{.may_create = (init->oflags & O_CREAT) != 0,
                                     .must_create = (init->oflags & O_EXCL) != 0};
    const abi::Handle handle = device.call(request, {}, {&init->fd, has_file ? 1U : 0U}).handle;
    return adopt<XrcDomain>(device, handle, {},
                            [&] { return std::make_unique<XrcDomain>(XrcDomain{{context}, device}); });
  });
}

int close_xrcd(ibv_xrcd* xrcd) { return destroy_object<XrcDomain>("ibv_close_xrcd", xrcd); }

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return object_from(__func__, [&] {
    Context& device = Context::of(context);
    const abi::Handle handle = device.call(abi::AllocPd{}).handle;
    return adopt<Pd>(device, handle, {}, [&] { return std::make_unique<Pd>(context, device, handle); });
  });
}

int ibv_dealloc_pd(ibv_pd* pd) { return destroy_object<Pd>(__func__, pd); }
