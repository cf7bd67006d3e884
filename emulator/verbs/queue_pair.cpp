// Creating, changing and destroying QPs and shared receive queues.
#include <memory>

#include "emulator/verbs/convert.hpp"
#include "emulator/verbs/domain.hpp"
#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

template <typename Object>
abi::Handle handle_in(const Context& device, const Object* object, const char* field) {
  if (object == nullptr) throw abi::Refusal{EINVAL, std::string{field} + " is null"};
  device.check_owns(object->home, field);
  return abi::Handle{object->handle};
}

}  // namespace

Qp::Qp(ibv_pd* domain, const ibv_qp_init_attr& init, const abi::CreateQp::Reply& created)
    : ibv_qp{.context = domain->context,
             .qp_context = init.qp_context,
             .pd = domain,
             .send_cq = init.send_cq,
             .recv_cq = init.recv_cq,
             .srq = init.srq,
             .handle = static_cast<std::uint32_t>(created.handle),
             .qp_num = created.qpn,
             .state = IBV_QPS_RESET,
             .qp_type = init.qp_type},
      home{Context::of(context)},
      id{created.handle},
      capacity{created.capacity},
      signals_all{init.sq_sig_all != 0},
      sends{home.ring_memory(created.send_ring), abi::send_ring_shape(capacity)},
      receives{home.ring_memory(created.receive_ring), abi::receive_ring_shape(capacity.receive)} {
  home.event_sources().add(id, static_cast<ibv_qp*>(this));
  for (ibv_cq* cq : {send_cq, recv_cq}) Cq::of(cq).attach(*this);
  if (srq != nullptr) ++static_cast<Srq*>(srq)->users;
}

Qp::~Qp() {
  forget_work();
  for (ibv_cq* cq : {send_cq, recv_cq}) Cq::of(cq).detach(*this);
  if (srq != nullptr) --static_cast<Srq*>(srq)->users;
  home.event_sources().remove(id);
}

std::uint64_t Qp::settle(const abi::Completion& completion) {
  if (!completion.is_receive()) return sends.ledger.settle(completion.tag);
  return srq != nullptr ? static_cast<Srq*>(srq)->receives.ledger.settle(completion.tag)
                        : receives.ledger.settle(completion.tag);
}

void Qp::forget_work() {
  Cq::of(send_cq).purge(*this);
  if (recv_cq != send_cq) Cq::of(recv_cq).purge(*this);
  sends.ledger.clear();
  receives.ledger.clear();
}

}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return object_from(__func__, [&] {
    ibv_qp_init_attr& init = *qp_init_attr;
    // The daemon checks this too, but other types may come with no CQ, and that is not what is wrong with
    // them.
    if (init.qp_type < IBV_QPT_RC || init.qp_type > IBV_QPT_UD)
      throw abi::Refusal{EOPNOTSUPP, "qp_type must be RC, UC or UD"};
    Context& device = Context::of(pd->context);
    const auto created = device.call(
        abi::CreateQp{.type = static_cast<abi::QpType>(init.qp_type),
                      .domain = Domain::in_this_process(pd).id(),
                      .send_cq = handle_in(device, static_cast<Cq*>(init.send_cq), "send_cq"),
                      .receive_cq = handle_in(device, static_cast<Cq*>(init.recv_cq), "recv_cq"),
                      .srq = init.srq != nullptr ? handle_in(device, static_cast<Srq*>(init.srq), "srq")
                                                 : abi::Handle::kNone,
                      .capacity = to_capacity(init.cap)});
    init.cap = to_verbs(created.capacity);
    return device.adopt(abi::ObjectKind::kQp, created.handle,
                        [&] { return std::make_unique<Qp>(pd, init, created); });
  });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return status_of(__func__, [&] {
    const auto mask = abi::Flags<abi::QpAttribute>::from_bits(static_cast<std::uint32_t>(attr_mask));
    Qp::of(qp).home.call_with_path(
        abi::ModifyQp{.qp = abi::Handle{qp->handle}, .mask = mask, .attributes = to_attributes(*attr, mask)});
    if (!mask.has(abi::QpAttribute::kState)) return;
    qp->state = attr->qp_state;
    if (qp->state == IBV_QPS_RESET) Qp::of(qp).forget_work();
  });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  return status_of(__func__, [&] {
    const Qp& ours = Qp::of(qp);
    *attr = to_verbs(Qp::of(qp).home.call(abi::QueryQp{.qp = abi::Handle{qp->handle}}));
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

int ibv_destroy_qp(ibv_qp* qp) {
  return destroy_object(__func__, abi::ObjectKind::kQp, &Qp::of(qp), qp->handle);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return object_from(__func__, [&] {
    ibv_srq_attr& asked = srq_init_attr->attr;
    Context& device = Context::of(pd->context);
    const auto created =
        device.call(abi::CreateSrq{.domain = Domain::in_this_process(pd).id(),
                                   .size = {.depth = asked.max_wr, .segments = asked.max_sge}});
    asked.max_wr = created.size.depth;
    asked.max_sge = created.size.segments;
    const ibv_srq visible{.context = pd->context,
                          .srq_context = srq_init_attr->srq_context,
                          .pd = pd,
                          .handle = static_cast<std::uint32_t>(created.handle)};
    return device.adopt(abi::ObjectKind::kSrq, created.handle, [&] {
      return std::make_unique<Srq>(visible, device, created.size, device.ring_memory(created.ring));
    });
  });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  const abi::QueueSize size = static_cast<Srq*>(srq)->size;
  *srq_attr = {.max_wr = size.depth, .max_sge = size.segments, .srq_limit = 0};
  return 0;
}

int ibv_destroy_srq(ibv_srq* srq) {
  return destroy_object(__func__, abi::ObjectKind::kSrq, static_cast<Srq*>(srq), srq->handle);
}
