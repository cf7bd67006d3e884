#include "emulator/client/verbs/qp.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/convert.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/queue_checks.hpp"
#include "emulator/client/verbs/rss.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"
#include "emulator/client/verbs/wr_batch.hpp"

namespace rocemu::client::verbs {
namespace {

ibv_qp* visible_part(VerbsQp* qp) { return qp != nullptr ? &qp->qp_base : nullptr; }

bool has(const ibv_qp_init_attr_ex& init, unsigned fields) { return (init.comp_mask & fields) != 0; }

unsigned create_flags_of(const ibv_qp_init_attr_ex& init) {
  return has(init, IBV_QP_INIT_ATTR_CREATE_FLAGS) ? init.create_flags : 0;
}

void check_extensions(const ibv_qp_init_attr_ex& init) {
  const auto type = static_cast<abi::QpType>(init.qp_type);
  // The daemon checks the type too. But a QP of another type may come with no CQ, and the error should name
  // the type and not the CQ.
  if (!is_known(type))
    throw abi::ErrnoError{EOPNOTSUPP, std::string{"qp_type must be "} + abi::kKnownQpTypes};
  if (init.comp_mask >= 2U * IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
    throw abi::ErrnoError{EOPNOTSUPP, "comp_mask has an unknown bit"};
  if ((create_flags_of(init) & ~unsigned{IBV_QP_CREATE_CVLAN_STRIPPING}) != 0)
    throw abi::ErrnoError{EOPNOTSUPP, "of create_flags, only IBV_QP_CREATE_CVLAN_STRIPPING is supported"};
  if (has(init, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (init.send_ops_flags & ~send_operations_of(type)) != 0)
    throw abi::ErrnoError{EOPNOTSUPP, "send_ops_flags has an operation that this qp_type lacks"};
}

/// No query gives the limit on inline data, so libfabric searches for it by creating QPs of depth 1. Those
/// failures are probes.
void decline_search_for_inline_limit(ibv_context* context, const ibv_qp_cap& capacity) {
  const std::uint64_t most = device_info_of(context).limits.max_inline_data;
  if (capacity.max_send_wr == 1 && capacity.max_recv_wr <= 1 && capacity.max_inline_data > most)
    throw ProbeError{EINVAL, "cap.max_inline_data is above the limit of " + std::to_string(most)};
}

std::unique_ptr<VerbsQp> create_qp(ibv_context* context, ibv_qp_init_attr_ex& init) {
  check_extensions(init);
  if (has(init, IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)) return create_rss_qp(context, init);
  UserContext& ucontext = ucontext_of(context);
  abi::CreateQp request{.type = static_cast<abi::QpType>(init.qp_type),
                        .strips_vlan = create_flags_of(init) != 0 ? 1U : 0U};
  ibv_qp visible{.context = context, .qp_context = init.qp_context, .qp_type = init.qp_type};
  if (init.qp_type == IBV_QPT_XRC_RECV) {
    request.xrc_domain =
        handle_in<VerbsXrcd>(ucontext, has(init, IBV_QP_INIT_ATTR_XRCD) ? init.xrcd : nullptr, "xrcd");
  } else {
    visible.pd = &VerbsPd::in_this_process(has(init, IBV_QP_INIT_ATTR_PD) ? init.pd : nullptr);
    visible.send_cq = init.send_cq;
    request.pd = handle_in<VerbsPd>(ucontext, visible.pd, "pd");
    request.send_cq = handle_in<VerbsCq>(ucontext, init.send_cq, "send_cq");
    decline_search_for_inline_limit(context, init.cap);
    request.capacity = to_capacity(init.cap);
    if (has(init, IBV_QP_INIT_ATTR_MAX_TSO_HEADER)) request.capacity.tso_header_bytes = init.max_tso_header;
  }
  if (init.qp_type != IBV_QPT_XRC_RECV && init.qp_type != IBV_QPT_XRC_SEND) {
    visible.recv_cq = init.recv_cq;
    visible.srq = init.srq;
    request.receive_cq = handle_in<VerbsCq>(ucontext, init.recv_cq, "recv_cq");
    request.srq = handle_if_given<VerbsSrq>(ucontext, init.srq, "srq");
  }

  const auto numbers = ucontext.lock_queue_numbers();
  const abi::CreateQp::Reply created = ucontext.call(request);
  init.cap = to_verbs(created.capacity);
  const UsedHandles uses{request.pd, request.send_cq, request.receive_cq, request.srq, request.xrc_domain};
  return adopt<VerbsQp>(ucontext, created.handle, uses, [&] {
    auto qp = std::make_unique<VerbsQp>(visible, created, init.sq_sig_all != 0);
    if (has(init, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) install_wr_calls(*qp, init.send_ops_flags);
    start_checking(*qp);
    return qp;
  });
}

}  // namespace

template <typename Visit>
void VerbsQp::for_each_cq(Visit visit) const {
  if (qp_base.send_cq != nullptr) visit(VerbsCq::of(qp_base.send_cq));
  if (qp_base.recv_cq != nullptr && qp_base.recv_cq != qp_base.send_cq) visit(VerbsCq::of(qp_base.recv_cq));
}

VerbsQp::VerbsQp(const ibv_qp& visible, const abi::CreateQp::Reply& created, bool signals_every_send)
    : ibv_qp_ex{.qp_base = visible},
      ucontext{ucontext_of(visible.context)},
      id{created.handle},
      capacity{created.capacity},
      signals_all{signals_every_send},
      sq{visible.send_cq != nullptr ? ucontext.ring_memory(created.send_ring) : nullptr,
         abi::send_ring_shape(capacity), capacity.send.depth},
      rq{visible.recv_cq != nullptr ? ucontext.ring_memory(created.receive_ring) : nullptr,
         abi::receive_ring_shape(capacity.receive), capacity.receive.depth} {
  qp_base.handle = raw(id);
  qp_base.qp_num = created.qpn;
  ucontext.event_sources().add(id, this);
  for_each_cq([&](VerbsCq& cq) { cq.attach(*this); });
  if (srq() != nullptr) ++srq()->users;
}

VerbsQp::~VerbsQp() {
  discard_wqes();
  for_each_cq([&](VerbsCq& cq) { cq.detach(*this); });
  if (srq() != nullptr) --srq()->users;
  ucontext.event_sources().forget(id);
}

void VerbsQp::prepare_to_destroy(std::string_view verb) {
  throw_if_in_use(flow_rules > 0);
  {
    const std::scoped_lock lock{process_mutex()};
    if (!groups.empty() && !ucontext.is_lost()) {
      throw abi::ErrnoError{EBUSY, "the QP is still attached to " +
                                       counted(groups.size(), "multicast group") +
                                       ": call ibv_detach_mcast or rdma_leave_multicast first"};
    }
  }
  ucontext.event_sources().remove(id, verb);
  if (check::Checker* checker = check::Checker::get()) {
    checker->remove_queue(&sq);
    checker->remove_queue(&rq);
  }
  // The daemon is about to free the rings, and another thread may poll the QP's CQEs until they are purged.
  for_each_cq([&](VerbsCq& cq) {
    const std::unique_lock held = cq.hold();
    if (cq.is(qp_base.send_cq)) sq.wr_ids.leave_ring();
    if (cq.is(qp_base.recv_cq)) rq.wr_ids.leave_ring();
  });
}

std::uint64_t VerbsQp::retire(const abi::Cqe& cqe) {
  if (!cqe.is_receive()) return sq.wr_ids.retire(cqe.tag);
  return srq() != nullptr ? srq()->rq.wr_ids.retire(cqe.tag) : rq.wr_ids.retire(cqe.tag);
}

void VerbsQp::discard_wqes() {
  for_each_cq([&](VerbsCq& cq) { cq.purge(*this); });
  if (check::Checker* checker = check::Checker::get()) {
    checker->discard_wqes(&sq);
    checker->discard_wqes(&rq);
    check::show_all_completions();
  }
  sq.wr_ids.clear();
  rq.wr_ids.clear();
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* init) {
  return visible_part(
      object_from(Verb{"ibv_create_qp_ex", context}, [&] { return create_qp(context, *init); }));
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attributes) {
  return visible_part(object_from(Verb{"ibv_open_qp", context}, [&] {
    constexpr unsigned kRequired = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if ((attributes->comp_mask & ~unsigned{IBV_QP_OPEN_ATTR_CONTEXT}) != kRequired ||
        attributes->qp_type != IBV_QPT_XRC_RECV)
      throw abi::ErrnoError{EINVAL, "it needs qp_num, xrcd, and the qp_type XRC_RECV"};
    UserContext& ucontext = ucontext_of(context);
    const abi::OpenQp request{.xrc_domain = handle_in<VerbsXrcd>(ucontext, attributes->xrcd, "xrcd"),
                              .qpn = attributes->qp_num};
    const abi::CreateQp::Reply opened{.handle = ucontext.call(request).handle, .qpn = request.qpn};
    const ibv_qp visible{.context = context,
                         .qp_context = (attributes->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0
                                           ? attributes->qp_context
                                           : nullptr,
                         .state = IBV_QPS_UNKNOWN,
                         .qp_type = IBV_QPT_XRC_RECV};
    return adopt<VerbsQp>(ucontext, opened.handle, {request.xrc_domain},
                          [&] { return std::make_unique<VerbsQp>(visible, opened, false); });
  }));
}

int modify_qp_rate_limit(ibv_qp* qp, ibv_qp_rate_limit_attr* attributes) {
  return errno_from(Verb{"ibv_modify_qp_rate_limit", qp}, [&] {
    if (attributes->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    const VerbsQp& ours = validated<VerbsQp>(qp, "qp");
    ours.ucontext.call(
        abi::ModifyQp{.qp = ours.id,
                      .mask = {abi::QpAttribute::kRateLimit},
                      .attributes = {.rate_limit = {.kbps = attributes->rate_limit,
                                                    .burst_bytes = attributes->max_burst_sz}}});
  });
}

}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return visible_part(object_from(Verb{__func__, pd}, [&] {
    const ibv_qp_init_attr& given = *qp_init_attr;
    ibv_qp_init_attr_ex init{.qp_context = given.qp_context,
                             .send_cq = given.send_cq,
                             .recv_cq = given.recv_cq,
                             .srq = given.srq,
                             .cap = given.cap,
                             .qp_type = given.qp_type,
                             .sq_sig_all = given.sq_sig_all,
                             .comp_mask = IBV_QP_INIT_ATTR_PD,
                             .pd = pd};
    std::unique_ptr<VerbsQp> qp = create_qp(validated<VerbsPd>(pd, "pd").context, init);
    qp_init_attr->cap = init.cap;
    return qp;
  }));
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  if (VerbsQp::of(qp).batch) return &VerbsQp::of(qp);
  fail_call(__func__, EINVAL, "the QP was created without IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
  return nullptr;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return errno_from(Verb{__func__, qp}, [&] {
    auto& ours = validated<VerbsQp>(qp, "qp");
    const auto mask = abi::Flags<abi::QpAttribute>::from_bits(static_cast<std::uint32_t>(attr_mask));
    if (check::Checker* checker = check::Checker::get()) checker->release_sends(&ours.sq);
    ours.ucontext.call_with_path(
        abi::ModifyQp{.qp = ours.id, .mask = mask, .attributes = to_attributes(*attr, mask)});
    if (!mask.has(abi::QpAttribute::kState)) return;
    check::show_all_completions();
    qp->state = attr->qp_state;
    if (qp->state == IBV_QPS_RESET) ours.discard_wqes();
  });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  return errno_from(Verb{__func__, qp}, [&] {
    const VerbsQp& ours = validated<VerbsQp>(qp, "qp");
    if (check::Checker* checker = check::Checker::get()) checker->release_sends(&ours.sq);
    *attr = to_verbs(ours.ucontext.call(abi::QueryQp{.qp = ours.id}));
    attr->cap = to_verbs(ours.capacity);
    if ((attr_mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
    if (init_attr == nullptr) return;
    *init_attr = {.qp_context = qp->qp_context,
                  .send_cq = qp->send_cq,
                  .recv_cq = qp->recv_cq,
                  .srq = qp->srq,
                  .cap = attr->cap,
                  .qp_type = qp->qp_type,
                  .sq_sig_all = ours.signals_all ? 1 : 0};
  });
}

int ibv_destroy_qp(ibv_qp* qp) { return destroy_object<VerbsQp>(__func__, qp); }
