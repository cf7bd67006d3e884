// Posting work requests: each is copied into a shared ring as a WQE, and the QP's doorbell is rung.
#include "emulator/client/verbs/post.hpp"

#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"

namespace rocemu::client::verbs {
namespace {

struct PostOutcome {
  bool any = false;
  int error = 0;
};

/// Posts each request of a list until one fails, and publishes those before it.
template <typename Queue, typename WorkRequest, typename PostOne>
PostOutcome post_list(std::string_view verb, UserContext& ucontext, Queue& queue, WorkRequest* request,
                      WorkRequest** bad_request, PostOne post_one) {
  const auto fail_rest = [&](int error, std::string_view reason) {
    if (bad_request != nullptr) *bad_request = request;
    return fail_call(verb, error, reason);
  };
  if (ucontext.is_inherited()) return {.error = fail_rest(EIO, UserContext::kInheritedReason)};

  const std::unique_lock lock = lock_or_explain(
      queue.mutex, verb, std::is_same_v<Queue, SendWq> ? kBatchIsOpen : "another call is using the queue");
  std::optional<PostError> failure;
  bool any = false;
  for (; request != nullptr; request = request->next) {
    failure = post_one(*request);
    if (failure) break;
    any = true;
  }
  if (any) queue.publish();
  if (!failure) return {.any = any};
  return {.any = any, .error = fail_rest(failure->error, explain(*failure, ucontext, queue))};
}

template <typename Queue>
std::optional<PostError> post_one_receive(Queue& queue, abi::QueueSize size, const ibv_recv_wr& request) {
  if (request.num_sge < 0) return PostError{EINVAL, "num_sge is negative"};
  if (const std::size_t count = sges_of(request).size(); count > size.sges)
    return PostError{EINVAL, "num_sge is above what the queue was created for", count, size.sges};
  const std::optional<std::uint32_t> tag = queue.wr_ids.record(request.wr_id);
  if (!tag) return kQueueFull;
  copy_sges(request, queue.ring.body(queue.produced));
  queue.ring.store(queue.produced++, {.tag = *tag, .num_sge = static_cast<std::uint32_t>(request.num_sge)});
  return std::nullopt;
}

}  // namespace

int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** bad_request) {
  VerbsQp& ours = VerbsQp::of(qp);
  const auto post_one = [&](const ibv_send_wr& request) { return stage_send(ours, request); };
  const PostOutcome posted =
      post_list("ibv_post_send", ours.ucontext, ours.sq, requests, bad_request, post_one);
  if (posted.any) ours.ucontext.ring_doorbell(qp->qp_num);
  return posted.error;
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  VerbsQp& ours = VerbsQp::of(qp);
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {.mw = mw, .rkey = ibv_inc_rkey(mw->rkey), .bind_info = bind->bind_info};
  const auto post_one = [&](const ibv_send_wr& only) { return stage_send(ours, only, IBV_MW_TYPE_1); };
  const PostOutcome posted = post_list<decltype(ours.sq), ibv_send_wr>("ibv_bind_mw", ours.ucontext, ours.sq,
                                                                       &request, nullptr, post_one);
  if (!posted.any) return posted.error;
  mw->rkey = request.bind_mw.rkey;
  ours.ucontext.ring_doorbell(qp->qp_num);
  return 0;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  VerbsQp& ours = VerbsQp::of(qp);
  const auto post_one = [&](const ibv_recv_wr& request) -> std::optional<PostError> {
    if (qp->srq != nullptr) return PostError{EINVAL, "the QP is on an SRQ: use ibv_post_srq_recv"};
    if (qp->recv_cq == nullptr) return PostError{EINVAL, "the QP has no receive queue of its own"};
    if (ours.live_state() == abi::QpState::kReset) return PostError{EINVAL, "the QP is not yet in INIT"};
    return post_one_receive(ours.rq, ours.capacity.receive, request);
  };
  const PostOutcome posted =
      post_list("ibv_post_recv", ours.ucontext, ours.rq, requests, bad_request, post_one);
  // The engine looks for a receive when a packet needs one. Only a failed QP has to be told, to flush it.
  if (posted.any && ours.live_state() == abi::QpState::kError) ours.ucontext.ring_doorbell(qp->qp_num);
  return posted.error;
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  VerbsSrq& ours = *static_cast<VerbsSrq*>(srq);
  const auto post_one = [&](const ibv_recv_wr& request) {
    return post_one_receive(ours.rq, ours.size, request);
  };
  return post_list("ibv_post_srq_recv", ours.ucontext, ours.rq, requests, bad_request, post_one).error;
}

}  // namespace rocemu::client::verbs
