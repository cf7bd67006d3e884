// Threads beside the engine, for system calls whose length a client decides.
#pragma once

#include <memory>

#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

/// Closing a descriptor can take for ever, if it is a socket that lingers or a file of the client's own FUSE
/// server, and unmapping takes as long as the mapping is large. So threads are started as jobs need them, and
/// each client gets only a few at a time: one whose jobs are stuck delays nobody else.
///
/// A job touches nothing but what it owns. With no thread to be had, it runs in its caller's.
class BlockingCalls {
 public:
  using Job = std::function<void()>;

  BlockingCalls(Poller& poller, bool may_start_threads);
  BlockingCalls(const BlockingCalls&) = delete;
  BlockingCalls& operator=(const BlockingCalls&) = delete;
  /// Does not wait for jobs.
  ~BlockingCalls();

  /// `job` must not throw. After it, one of the poller's handlers calls `then`.
  void run(const ClientIdentity& client, Job job, Job then = {}) {
    submit(pool_, lane_of(client), {std::move(job), std::move(then)});
  }
  /// Whether a new job of that client's would have to wait.
  bool is_backed_up(const ClientIdentity& client) const;

  /// Whichever thread lets go of the object last, a worker destroys it.
  template <typename Object>
  std::shared_ptr<Object> adopt(const ClientIdentity& client, Object object) {
    return {new Object(std::move(object)), [pool = pool_, lane = lane_of(client)](Object* unused) {
              submit(pool, lane, {[unused] { delete unused; }});
            }};
  }

  template <typename Object>
  void discard(const ClientIdentity& client, Object object) {
    adopt(client, std::move(object));
  }

 private:
  using Lane = std::pair<pid_t, uid_t>;
  struct Task {
    Job job;
    Job then;
  };
  /// Shared with the threads, since one that is stuck outlasts this.
  struct Pool;

  static Lane lane_of(const ClientIdentity& client) { return {client.pid, client.user}; }
  static void submit(const std::shared_ptr<Pool>& pool, Lane lane, Task task);
  void follow_up();

  std::shared_ptr<Pool> pool_;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
