#include "emulator/client/verbs/wq.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/raw_packet.hpp"
#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/queue_checks.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

/// Returns 1 if the flags have IBV_WQ_FLAGS_CVLAN_STRIPPING, which is the only one that is supported.
std::uint32_t vlan_stripping_in(std::uint32_t flags, std::string_view field) {
  if (flags >= IBV_WQ_FLAGS_RESERVED)
    throw abi::ErrnoError{EINVAL, std::string{field} + " has an unknown bit"};
  if ((flags & ~unsigned{IBV_WQ_FLAGS_CVLAN_STRIPPING}) != 0)
    throw abi::ErrnoError{EOPNOTSUPP,
                          "of " + std::string{field} + ", only IBV_WQ_FLAGS_CVLAN_STRIPPING is supported"};
  return flags != 0 ? 1 : 0;
}

}  // namespace

VerbsWq::VerbsWq(const ibv_wq& visible, const abi::CreateQp::Reply& created)
    : ibv_wq{visible},
      ucontext{ucontext_of(context)},
      id{created.handle},
      queue{{.context = context, .pd = pd, .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET},
            created,
            /*signals_every_send=*/false} {
  // An event names the WQ, and not the QP inside it.
  ucontext.event_sources().add(id, static_cast<ibv_wq*>(this));
}

void VerbsWq::prepare_to_destroy() {
  throw_if_in_use(users > 0);
  queue.prepare_to_destroy("ibv_destroy_wq");
}

ibv_wq* create_wq(ibv_context* context, ibv_wq_init_attr* init) {
  return object_from(Verb{"ibv_create_wq", context}, [&] {
    if (init->wq_type != IBV_WQT_RQ) throw abi::ErrnoError{EINVAL, "wq_type must be IBV_WQT_RQ"};
    if (init->comp_mask >= IBV_WQ_INIT_ATTR_RESERVED)
      throw abi::ErrnoError{EINVAL, "comp_mask has an unknown bit"};
    UserContext& ucontext = ucontext_of(context);
    ibv_pd* pd = &VerbsPd::in_this_process(init->pd);
    const abi::CreateWq request{
        .pd = handle_in<VerbsPd>(ucontext, pd, "pd"),
        .cq = handle_in<VerbsCq>(ucontext, init->cq, "cq"),
        .size = {.depth = init->max_wr, .sges = init->max_sge},
        .strips_vlan = vlan_stripping_in(init->comp_mask != 0 ? init->create_flags : 0, "create_flags")};
    const auto numbers = ucontext.lock_queue_numbers();
    const abi::CreateWq::Reply created = ucontext.call(request);
    init->max_wr = created.capacity.receive.depth;
    init->max_sge = created.capacity.receive.sges;
    const ibv_wq visible{.context = context,
                         .pd = pd,
                         .cq = init->cq,
                         .wq_num = created.qpn,
                         .handle = raw(created.handle),
                         .state = IBV_WQS_RESET,
                         .wq_type = IBV_WQT_RQ,
                         .post_recv = post_wq_recv};
    return adopt<VerbsWq>(ucontext, created.handle, {request.pd, request.cq}, [&] {
      auto wq = std::make_unique<VerbsWq>(visible, created);
      start_checking(wq->queue);
      return wq;
    });
  });
}

int modify_wq(ibv_wq* wq, ibv_wq_attr* attributes) {
  return errno_from(Verb{"ibv_modify_wq", wq}, [&] {
    using enum abi::WqAttribute;
    auto& ours = validated<VerbsWq>(wq, "wq");
    const std::uint32_t mask = attributes->attr_mask;
    if (mask >= IBV_WQ_ATTR_RESERVED) throw abi::ErrnoError{EINVAL, "attr_mask has an unknown bit"};
    abi::ModifyWq request{.wq = ours.id};
    if ((mask & IBV_WQ_ATTR_STATE) != 0) {
      request.mask.set(kState);
      request.state = static_cast<abi::WqState>(attributes->wq_state);
    }
    if ((mask & IBV_WQ_ATTR_CURR_STATE) != 0) {
      request.mask.set(kCurrentState);
      request.current_state = static_cast<abi::WqState>(attributes->curr_wq_state);
    }
    if ((mask & IBV_WQ_ATTR_FLAGS) != 0 && vlan_stripping_in(attributes->flags_mask, "flags_mask") != 0) {
      request.mask.set(kVlanStripping);
      request.strips_vlan = attributes->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING;
    }
    ours.ucontext.call(request);
    if (!request.mask.has(kState)) return;
    check::show_all_completions();
    wq->state = attributes->wq_state;
    if (wq->state == IBV_WQS_RESET) ours.queue.discard_wqes();
  });
}

int destroy_wq(ibv_wq* wq) { return destroy_object<VerbsWq>("ibv_destroy_wq", wq); }

}  // namespace rocemu::client::verbs
