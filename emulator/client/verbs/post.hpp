// What the two ways of posting sends have in common.
// Where the errno is a matter of taste, it is the one that Mellanox hardware returns.
#pragma once

#include <rocemu/dv.h>

#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"

namespace rocemu::client::verbs {

/// A full queue is routine, so posting reports problems by value.
struct PostError {
  int error = 0;
  const char* reason = nullptr;
  /// For a size that is too large.
  std::uint64_t given = 0;
  std::uint64_t most = 0;
};

/// Its reason takes time to find, so that is done only for the log.
inline constexpr PostError kQueueFull{ENOMEM};
inline constexpr const char* kBatchIsOpen =
    "an ibv_wr_start on this QP has had no ibv_wr_complete or ibv_wr_abort";

/// These are for the log, and are called under the queue's mutex. They give nothing while it is off.
std::string explain(const PostError& failure, UserContext& ucontext, const SendWq& queue);
std::string explain(const PostError& failure, UserContext& ucontext, const RecvWq& queue);
std::string explain(const PostError& failure, UserContext& ucontext, const SharedRecvWq& queue);

template <typename WorkRequest>
std::span<const ibv_sge> sges_of(const WorkRequest& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

template <typename WorkRequest>
void copy_sges(const WorkRequest& request, std::span<std::byte> body) {
  const std::span<const std::byte> bytes = std::as_bytes(sges_of(request));
  std::copy_n(bytes.begin(), bytes.size(), body.begin());
}

/// Puts it into the ring, unpublished, under the queue's mutex. A bind must be of a window of that type.
std::optional<PostError> stage_send(VerbsQp& qp, const ibv_send_wr& request,
                                    ibv_mw_type mw_type = IBV_MW_TYPE_2);

}  // namespace rocemu::client::verbs
