#include "emulator/client/verbs/srq.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/queue_checks.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

std::unique_ptr<VerbsSrq> create_srq(ibv_srq_init_attr_ex& init) {
  const VerbsPd& verbs_pd = VerbsPd::in_this_process(init.pd);
  UserContext& ucontext = verbs_pd.ucontext;
  abi::CreateSrq request{.pd = verbs_pd.id(), .size = {.depth = init.attr.max_wr, .sges = init.attr.max_sge}};
  const bool is_xrc = (init.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && init.srq_type == IBV_SRQT_XRC;
  if (is_xrc) {
    request.xrc_domain = handle_in<VerbsXrcd>(
        ucontext, (init.comp_mask & IBV_SRQ_INIT_ATTR_XRCD) != 0 ? init.xrcd : nullptr, "xrcd");
    request.cq =
        handle_in<VerbsCq>(ucontext, (init.comp_mask & IBV_SRQ_INIT_ATTR_CQ) != 0 ? init.cq : nullptr, "cq");
  }
  const auto numbers = ucontext.lock_queue_numbers();
  const abi::CreateSrq::Reply created = ucontext.call(request);
  init.attr.max_wr = created.size.depth;
  init.attr.max_sge = created.size.sges;
  const ibv_srq visible{.context = verbs_pd.context,
                        .srq_context = init.srq_context,
                        .pd = init.pd,
                        .handle = raw(created.handle)};
  return adopt<VerbsSrq>(ucontext, created.handle, {request.pd, request.xrc_domain, request.cq}, [&] {
    auto srq = std::make_unique<VerbsSrq>(visible, created, is_xrc ? &VerbsCq::of(init.cq) : nullptr);
    start_checking(*srq);
    return srq;
  });
}

void modify_srq(VerbsSrq& srq, ibv_srq_attr& attributes, unsigned mask) {
  if ((mask & ~unsigned{IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT}) != 0)
    throw abi::ErrnoError{EINVAL, "srq_attr_mask has an unknown bit"};
  if (srq.ucontext.is_inherited()) throw abi::ErrnoError{EIO, UserContext::kInheritedReason};
  const bool arms = (mask & IBV_SRQ_LIMIT) != 0;
  const std::scoped_lock lock{srq.rq.mutex};
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    if (arms && attributes.srq_limit > attributes.max_wr)
      throw abi::ErrnoError{EINVAL, "srq_limit is above max_wr"};
    const std::uint64_t most = device_info_of(srq.context).limits.max_srq_wr;
    if (attributes.max_wr <= most) srq.rq.wr_ids.reserve(abi::capacity_for(attributes.max_wr));
    srq.ucontext.resize<abi::ResizeSrq>(srq.id, attributes.max_wr,
                                        [&](std::byte* memory, std::uint32_t granted) {
                                          attributes.max_wr = srq.size.depth = granted;
                                          srq.rq.ring = {memory, abi::receive_ring_shape(srq.size)};
                                          srq.rq.wr_ids.resize(granted);
                                        });
  }
  if (arms) srq.ucontext.call(abi::ArmSrq{.srq = srq.id, .limit = attributes.srq_limit});
}

}  // namespace

VerbsSrq::VerbsSrq(const ibv_srq& visible, const abi::CreateSrq::Reply& created, VerbsCq* xrc_cq)
    : ibv_srq{visible},
      ucontext{ucontext_of(context)},
      id{created.handle},
      size{created.size},
      rq{ucontext.ring_memory(created.ring), abi::receive_ring_shape(size), size.depth},
      xrc_number{created.xrc_number},
      cq{xrc_cq} {
  ucontext.event_sources().add(id, this);
  if (cq != nullptr) cq->attach(*this);
}

VerbsSrq::~VerbsSrq() {
  if (cq != nullptr) cq->detach(*this);
  ucontext.event_sources().forget(id);
}

void VerbsSrq::prepare_to_destroy() const {
  throw_if_in_use(users > 0);
  ucontext.event_sources().remove(id, "ibv_destroy_srq");
  if (check::Checker* checker = check::Checker::get()) checker->remove_queue(&rq);
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* init) {
  return object_from(Verb{"ibv_create_srq_ex", context}, [&] {
    const bool has_type = (init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0;
    if (init->comp_mask >= IBV_SRQ_INIT_ATTR_TM || (has_type && init->srq_type > IBV_SRQT_XRC))
      throw abi::ErrnoError{EOPNOTSUPP, "tag matching is not supported"};
    if ((init->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0)
      throw abi::ErrnoError{EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD"};
    return create_srq(*init);
  });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) {
  return errno_from(Verb{"ibv_get_srq_num", srq}, [&] {
    const VerbsSrq& ours = validated<VerbsSrq>(srq, "srq");
    if (ours.cq == nullptr) throw abi::ErrnoError{EOPNOTSUPP, "only an XRC SRQ has a number"};
    *number = ours.xrc_number;
  });
}

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return object_from(Verb{__func__, pd}, [&] {
    ibv_srq_init_attr_ex init{
        .srq_context = srq_init_attr->srq_context, .attr = srq_init_attr->attr, .pd = pd};
    std::unique_ptr<VerbsSrq> srq = create_srq(init);
    srq_init_attr->attr = init.attr;
    return srq;
  });
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return errno_from(Verb{__func__, srq}, [&] {
    modify_srq(validated<VerbsSrq>(srq, "srq"), *srq_attr, static_cast<unsigned>(srq_attr_mask));
  });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return errno_from(Verb{__func__, srq}, [&] {
    auto& ours = validated<VerbsSrq>(srq, "srq");
    const std::uint32_t limit = ours.ucontext.call(abi::QuerySrq{.srq = ours.id}).limit;
    const std::scoped_lock lock{ours.rq.mutex};
    *srq_attr = {.max_wr = ours.size.depth, .max_sge = ours.size.sges, .srq_limit = limit};
  });
}

int ibv_destroy_srq(ibv_srq* srq) { return destroy_object<VerbsSrq>(__func__, srq); }
