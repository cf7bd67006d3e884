// Sleeping until a completion, an event or a deadline, so that an idle client uses no CPU.
#pragma once

#include <poll.h>

#include <array>
#include <chrono>
#include <optional>

#include "tools/common/plain_verbs.hpp"
#include "tools/options/options.hpp"

namespace rocemu::clients {

using Clock = std::chrono::steady_clock;

void make_nonblocking(int descriptor);
/// A signal also ends the wait. Negative descriptors are left out.
void await_readable(std::initializer_list<int> descriptors, Clock::time_point deadline);
/// The same for any events, which it leaves in `revents`.
void await_events(std::span<pollfd> watched, Clock::time_point deadline);

/// A CQ with its own completion channel.
class WaitableCq {
 public:
  WaitableCq(ibv_context* context, std::uint32_t depth);

  /// Returns a batch of completions, valid until the next call. It is safe to sleep on `descriptor` only
  /// after an empty batch.
  std::span<const ibv_wc> poll();
  int descriptor() const { return channel_->fd; }
  ibv_cq* get() const { return cq_.get(); }

 private:
  std::span<const ibv_wc> take_batch();

  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> cq_;
  std::array<ibv_wc, 64> batch_{};
};

/// Returns the next event, already acknowledged. `context->async_fd` must be non-blocking.
std::optional<ibv_async_event> next_async_event(ibv_context* context);
/// Whether the event tells of a QP, a CQ or a device that has failed.
bool is_fatal(ibv_event_type type);

/// How long a program goes on without progress: `--timeout`.
std::chrono::seconds timeout_from(const Options& options);

/// When to stop making messages: after `--count` of them, or after `--duration`.
class Quota {
 public:
  explicit Quota(const Options& options);

  /// Starts the duration. From then on the first SIGINT or SIGTERM cuts it short.
  void start();
  bool allows(std::uint64_t made) const;

 private:
  std::uint64_t count_;
  std::optional<std::chrono::seconds> duration_;
  Clock::time_point end_ = Clock::time_point::max();
};

}  // namespace rocemu::clients
