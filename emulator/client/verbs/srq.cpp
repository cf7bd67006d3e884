// Creating, changing and destroying shared receive queues.
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/cq.hpp"

namespace rocemu::verbs {
namespace {

std::unique_ptr<Srq> create_srq(ibv_srq_init_attr_ex& init) {
  const Pd& domain = Pd::in_this_process(init.pd);
  Context& device = domain.device();
  abi::CreateSrq request{.pd = domain.id(), .size = {.depth = init.attr.max_wr, .sges = init.attr.max_sge}};
  const bool is_xrc = (init.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && init.srq_type == IBV_SRQT_XRC;
  if (is_xrc) {
    request.xrc_domain = handle_in<XrcDomain>(
        device, (init.comp_mask & IBV_SRQ_INIT_ATTR_XRCD) != 0 ? init.xrcd : nullptr, "xrcd");
    request.cq =
        handle_in<Cq>(device, (init.comp_mask & IBV_SRQ_INIT_ATTR_CQ) != 0 ? init.cq : nullptr, "cq");
  }
  const auto numbers = device.lock_numbers();
  const abi::CreateSrq::Reply created = device.call(request);
  init.attr.max_wr = created.size.depth;
  init.attr.max_sge = created.size.sges;
  const ibv_srq visible{.context = domain.context,
                        .srq_context = init.srq_context,
                        .pd = init.pd,
                        .handle = raw(created.handle)};
  return adopt<Srq>(device, created.handle, {request.pd, request.xrc_domain, request.cq}, [&] {
    return std::make_unique<Srq>(visible, created, is_xrc ? &Cq::of(init.cq) : nullptr);
  });
}

void modify_srq(Srq& srq, ibv_srq_attr& attributes, unsigned mask) {
  if ((mask & ~unsigned{IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT}) != 0)
    throw abi::ErrnoError{EINVAL, "srq_attr_mask has an unknown bit"};
  if (srq.home.is_inherited()) throw abi::ErrnoError{EIO, Context::kInheritedReason};
  const bool arms = (mask & IBV_SRQ_LIMIT) != 0;
  const std::scoped_lock lock{srq.receives.mutex};
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    if (arms && attributes.srq_limit > attributes.max_wr)
      throw abi::ErrnoError{EINVAL, "srq_limit is above max_wr"};
    const std::uint64_t most = Context::facts_of(srq.context).limits.max_srq_wr;
    if (attributes.max_wr <= most) srq.receives.wr_ids.reserve(abi::capacity_for(attributes.max_wr));
    srq.home.resize<abi::ResizeSrq>(srq.id, attributes.max_wr, [&](std::byte* memory, std::uint32_t granted) {
      attributes.max_wr = srq.size.depth = granted;
      srq.receives.ring = {memory, abi::receive_ring_shape(srq.size)};
      srq.receives.wr_ids.resize(granted);
    });
  }
  if (arms) srq.home.call(abi::ArmSrq{.srq = srq.id, .limit = attributes.srq_limit});
}

}  // namespace

Srq::Srq(const ibv_srq& visible, const abi::CreateSrq::Reply& created, Cq* xrc_cq)
    : ibv_srq{visible},
      home{Context::of(context)},
      id{created.handle},
      size{created.size},
      receives{home.ring_memory(created.ring), abi::receive_ring_shape(size), size.depth},
      xrc_number{created.xrc_number},
      cq{xrc_cq} {
  home.event_sources().add(id, this);
  if (cq != nullptr) cq->attach(*this);
}

Srq::~Srq() {
  if (cq != nullptr) cq->detach(*this);
  home.event_sources().forget(id);
}

void Srq::prepare_to_destroy() const {
  refuse_if_in_use(users > 0);
  home.event_sources().remove(id, "ibv_destroy_srq");
}

ibv_srq* create_srq_ex(ibv_context* /*context*/, ibv_srq_init_attr_ex* init) {
  return object_from("ibv_create_srq_ex", [&] {
    const bool has_type = (init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0;
    if (init->comp_mask >= IBV_SRQ_INIT_ATTR_TM || (has_type && init->srq_type > IBV_SRQT_XRC))
      throw abi::ErrnoError{EOPNOTSUPP, "tag matching is not supported"};
    if ((init->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0)
      throw abi::ErrnoError{EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD"};
    return create_srq(*init);
  });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) {
  return status_of("ibv_get_srq_num", [&] {
    const Srq& ours = live<Srq>(srq, "srq");
    if (ours.cq == nullptr) throw abi::ErrnoError{EOPNOTSUPP, "only an XRC SRQ has a number"};
    *number = ours.xrc_number;
  });
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return object_from(__func__, [&] {
    ibv_srq_init_attr_ex init{
        .srq_context = srq_init_attr->srq_context, .attr = srq_init_attr->attr, .pd = pd};
    std::unique_ptr<Srq> srq = create_srq(init);
    srq_init_attr->attr = init.attr;
    return srq;
  });
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return status_of(
      __func__, [&] { modify_srq(live<Srq>(srq, "srq"), *srq_attr, static_cast<unsigned>(srq_attr_mask)); });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return status_of(__func__, [&] {
    auto& ours = live<Srq>(srq, "srq");
    const std::uint32_t limit = ours.home.call(abi::QuerySrq{.srq = ours.id}).limit;
    const std::scoped_lock lock{ours.receives.mutex};
    *srq_attr = {.max_wr = ours.size.depth, .max_sge = ours.size.sges, .srq_limit = limit};
  });
}

int ibv_destroy_srq(ibv_srq* srq) { return destroy_object<Srq>(__func__, srq); }
