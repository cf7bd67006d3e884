// What `ibv_post_send` and the `ibv_wr_*` calls have in common. Where verbs leaves the errno open, it is the
// one that Mellanox hardware returns.
#pragma once

#include <rocemu/dv.h>

#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/work_queue.hpp"

namespace rocemu::client::verbs {

/// Why a work request was not posted. A full queue is routine, so this is returned and not thrown.
struct PostError {
  bool is_queue_full() const { return reason == nullptr; }

  int error = 0;
  const char* reason = nullptr;
  /// If a size is too large, these hold the size and its limit.
  std::uint64_t given = 0;
  std::uint64_t most = 0;
};

/// This error has no fixed reason. Finding out why a queue is full takes time, so that is done only for the
/// log.
inline constexpr PostError kQueueFull{ENOMEM};
inline constexpr const char* kBatchIsOpen =
    "an ibv_wr_start on this QP has had no ibv_wr_complete or ibv_wr_abort";

/// These return the reason for the log, or an empty string while the log is off. The caller holds the queue's
/// mutex.
std::string explain(const PostError& failure, UserContext& ucontext, const SendWq& queue);
std::string explain(const PostError& failure, UserContext& ucontext, const RecvWq& queue);
std::string explain(const PostError& failure, UserContext& ucontext, const SharedRecvWq& queue);

/// For a full send queue.
bool has_signalled_request(const SendWq& queue);

/// Shows the device the WQEs that have been staged, or leaves that to the checker. True if the caller must
/// ring the doorbell once it has released the queue's mutex.
bool publish_sends(SendWq& queue);

template <typename WorkRequest>
std::span<const ibv_sge> sges_of(const WorkRequest& request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

template <typename WorkRequest>
void copy_sges(const WorkRequest& request, std::span<std::byte> body) {
  const std::span<const std::byte> bytes = std::as_bytes(sges_of(request));
  std::copy_n(bytes.begin(), bytes.size(), body.begin());
}

/// Checks the request and writes its WQE into the ring, without publishing it. The caller holds the queue's
/// mutex. For a bind, the MW must have the type `mw_type`.
std::optional<PostError> stage_send(VerbsQp& qp, const ibv_send_wr& request,
                                    ibv_mw_type mw_type = IBV_MW_TYPE_2);

}  // namespace rocemu::client::verbs
