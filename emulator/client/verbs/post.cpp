// Posting work requests: each is copied into a shared ring as a WQE, and the QP's doorbell is rung.
#include "emulator/client/verbs/post.hpp"

#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/queue_checks.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/work_queue.hpp"
#include "emulator/client/verbs/wq.hpp"

namespace rocemu::client::verbs {
namespace {

struct PostOutcome {
  bool needs_doorbell = false;
  int error = 0;
};

/// Posts each request of a list until one fails, and publishes those before it.
template <typename Queue, typename WorkRequest, typename PostOne, typename OnFailure>
PostOutcome post_list(std::string_view verb, UserContext& ucontext, Queue& queue, WorkRequest* request,
                      WorkRequest** bad_request, PostOne post_one, OnFailure on_failure) {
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
  if constexpr (std::is_same_v<Queue, SendWq>) {
    any = any && publish_sends(queue);
  } else if (any) {
    queue.publish();
  }
  if (!failure) return {.needs_doorbell = any};
  on_failure(*failure);
  return {.needs_doorbell = any, .error = fail_rest(failure->error, explain(*failure, ucontext, queue))};
}

template <typename Queue>
std::optional<PostError> post_one_receive(Queue& queue, abi::QueueSize size, const ibv_recv_wr& request) {
  if (request.num_sge < 0) return PostError{EINVAL, "num_sge is negative"};
  if (const std::size_t count = sges_of(request).size(); count > size.sges)
    return PostError{EINVAL, "num_sge is above what the queue was created for", count, size.sges};
  const std::optional<std::uint32_t> tag = queue.wr_ids.record(request.wr_id);
  if (!tag) return kQueueFull;
  const std::span<std::byte> body = queue.ring.body(queue.produced);
  copy_sges(request, body);
  if (check::Checker* checker = check::Checker::get())
    checker->post_receive(&queue, *tag, request.wr_id,
                          {reinterpret_cast<const abi::Sge*>(body.data()), sges_of(request).size()});
  queue.ring.store(queue.produced++, {.tag = *tag, .num_sge = static_cast<std::uint32_t>(request.num_sge)});
  return std::nullopt;
}

/// The queue may have been destroyed, so this comes before anything follows its pointer.
template <typename WorkRequest>
int refusal_of_list(const Verb& verb, WorkRequest* requests, WorkRequest** bad_request) {
  const int refusal = verb.refusal();
  if (refusal != 0 && bad_request != nullptr) *bad_request = requests;
  return refusal;
}

int post_sends(std::string_view verb, VerbsQp& qp, ibv_send_wr* requests, ibv_send_wr** bad_request,
               ibv_mw_type mw_type) {
  const PostOutcome posted = post_list(
      verb, qp.ucontext, qp.sq, requests, bad_request,
      [&](const ibv_send_wr& request) { return stage_send(qp, request, mw_type); },
      [&](const PostError& failure) {
        if (failure.is_queue_full()) check_full_sq(qp);
      });
  if (posted.needs_doorbell) qp.ucontext.ring_doorbell(qp.qp_base.qp_num);
  return posted.error;
}

constexpr auto kIgnoreFailure = [](const PostError& /*failure*/) {};

/// `refuse` returns the reason, if there is one, for which the queue takes no receives.
template <typename Refuse>
int post_receives(std::string_view verb, VerbsQp& qp, ibv_recv_wr* requests, ibv_recv_wr** bad_request,
                  Refuse refuse) {
  const auto post_one = [&](const ibv_recv_wr& request) {
    const std::optional<PostError> refusal = refuse();
    return refusal ? refusal : post_one_receive(qp.rq, qp.capacity.receive, request);
  };
  const PostOutcome posted =
      post_list(verb, qp.ucontext, qp.rq, requests, bad_request, post_one, kIgnoreFailure);
  // The engine looks for a receive when a packet needs one. Only a failed QP has to be told, to flush it.
  if (posted.needs_doorbell && qp.live_state() == abi::QpState::kError)
    qp.ucontext.ring_doorbell(qp.qp_base.qp_num);
  return posted.error;
}

}  // namespace

bool publish_sends(SendWq& queue) {
  if (check::Checker* checker = check::Checker::get();
      checker != nullptr && checker->post_sends(&queue, queue.produced))
    return false;
  queue.publish();
  return true;
}

int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** bad_request) {
  const Verb verb{"ibv_post_send", qp};
  if (const int refusal = refusal_of_list(verb, requests, bad_request)) return refusal;
  return post_sends(verb.name(), VerbsQp::of(qp), requests, bad_request, IBV_MW_TYPE_2);
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  const Verb verb{"ibv_bind_mw", qp};
  if (const int refusal = verb.refusal()) return refusal;
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {.mw = mw, .rkey = ibv_inc_rkey(mw->rkey), .bind_info = bind->bind_info};
  const int error = post_sends(verb.name(), VerbsQp::of(qp), &request, nullptr, IBV_MW_TYPE_1);
  if (error == 0) mw->rkey = request.bind_mw.rkey;
  return error;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  const Verb verb{"ibv_post_recv", qp};
  if (const int refusal = refusal_of_list(verb, requests, bad_request)) return refusal;
  VerbsQp& ours = VerbsQp::of(qp);
  return post_receives(verb.name(), ours, requests, bad_request, [&]() -> std::optional<PostError> {
    if (qp->srq != nullptr) return PostError{EINVAL, "the QP is on an SRQ: use ibv_post_srq_recv"};
    if (qp->recv_cq == nullptr) return PostError{EINVAL, "the QP has no receive queue of its own"};
    if (ours.live_state() == abi::QpState::kReset) return PostError{EINVAL, "the QP is not yet in INIT"};
    return std::nullopt;
  });
}

// A WQ has no INIT state, so it takes receives in RESET.
int post_wq_recv(ibv_wq* wq, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  const Verb verb{"ibv_post_wq_recv", wq};
  if (const int refusal = refusal_of_list(verb, requests, bad_request)) return refusal;
  return post_receives(verb.name(), static_cast<VerbsWq*>(wq)->queue, requests, bad_request,
                       [] { return std::optional<PostError>{}; });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* requests, ibv_recv_wr** bad_request) {
  const Verb verb{"ibv_post_srq_recv", srq};
  if (const int refusal = refusal_of_list(verb, requests, bad_request)) return refusal;
  VerbsSrq& ours = *static_cast<VerbsSrq*>(srq);
  const auto post_one = [&](const ibv_recv_wr& request) {
    return post_one_receive(ours.rq, ours.size, request);
  };
  return post_list(verb.name(), ours.ucontext, ours.rq, requests, bad_request, post_one, kIgnoreFailure)
      .error;
}

}  // namespace rocemu::client::verbs
