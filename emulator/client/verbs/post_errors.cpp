// Why a work request was not posted. A queue can be full for several reasons, each a different mistake.
#include "emulator/abi/names.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/post.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::verbs {
namespace {

template <typename ExplainFullQueue>
std::string explain_with(const PostError& failure, ExplainFullQueue explain_full_queue) {
  if (!os::is_logged(os::LogLevel::kInfo)) return {};
  if (failure.is_queue_full()) return explain_full_queue();
  if (failure.given <= failure.most) return failure.reason;
  return failure.reason + (": " + std::to_string(failure.given)) + ", and the most is " +
         std::to_string(failure.most);
}

std::string full_at(const char* queue, const char* limit, std::uint32_t depth) {
  return std::string{"the "} + queue + " is full (" + limit + " is " + std::to_string(depth) + "): ";
}

std::string advise_polling(std::uint32_t unpolled) {
  return "a request keeps its place until its completion is polled, and the program has not polled " +
         counted(unpolled, "completion");
}

bool is_one_batch(const SendWq& queue) {
  return queue.produced - queue.ring.header().produced.load() == queue.wr_ids.depth();
}

std::string why_sq_is_full(UserContext& ucontext, const SendWq& queue) {
  if (queue.wr_ids.depth() == 0) return "the QP was created with no room for sends";
  if (is_one_batch(queue)) return "this one batch is longer than that";
  if (const std::uint32_t unpolled = ucontext.count_unpolled(&queue)) return advise_polling(unpolled);
  if (!has_signalled_request(queue)) {
    return "none of its requests is signalled, and an unsignalled one keeps its place until a later one's "
           "completion is polled. Set IBV_SEND_SIGNALED on at least one in every max_send_wr, or sq_sig_all";
  }
  if (const abi::QpState state = queue.ring.header().qp_state.load(); state != abi::QpState::kReadyToSend)
    return "the QP is in " + std::string{describe(state)} + ", where it sends nothing";
  return "its signalled requests have not completed yet. If they never do, `rocemu why` tells the cause";
}

std::string why_rq_is_full(UserContext& ucontext, const void* queue, std::uint32_t depth) {
  if (depth == 0) return "it was created with no room for receives";
  if (const std::uint32_t unpolled = ucontext.count_unpolled(queue)) return advise_polling(unpolled);
  return "all its receives are still waiting for messages";
}

}  // namespace

bool has_signalled_request(const SendWq& queue) {
  for (std::uint32_t age = 1; age <= queue.wr_ids.depth(); ++age) {
    if (queue.ring.load(queue.produced - age).flags.has(abi::SendFlag::kSignalled)) return true;
  }
  return false;
}

std::string explain(const PostError& failure, UserContext& ucontext, const SendWq& queue) {
  return explain_with(failure, [&] {
    return full_at("send queue", "max_send_wr", queue.wr_ids.depth()) + why_sq_is_full(ucontext, queue);
  });
}

std::string explain(const PostError& failure, UserContext& ucontext, const RecvWq& queue) {
  return explain_with(failure, [&] {
    const std::uint32_t depth = queue.wr_ids.depth();
    return full_at("receive queue", "max_recv_wr", depth) + why_rq_is_full(ucontext, &queue, depth);
  });
}

std::string explain(const PostError& failure, UserContext& ucontext, const SharedRecvWq& queue) {
  return explain_with(failure, [&] {
    const std::uint32_t depth = queue.wr_ids.depth();
    return full_at("SRQ", "max_wr", depth) + why_rq_is_full(ucontext, &queue, depth);
  });
}

}  // namespace rocemu::client::verbs
