// Helper threads for system calls that a client can make slow, so that the engine never waits for one.
#pragma once

#include <memory>

#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

/// Closing a descriptor can take for ever, if it is a socket that lingers or a file of the client's own FUSE
/// server, and unmapping takes as long as the mapping is large. So threads are started as jobs need them, and
/// each client gets only a few at a time: a client whose jobs are stuck delays no other.
///
/// A job may touch only what it owns. If no thread can be started, the job runs on its caller's thread.
class BlockingCalls {
 public:
  using Job = std::function<void()>;

  BlockingCalls(Poller& poller, bool may_start_threads);
  BlockingCalls(const BlockingCalls&) = delete;
  BlockingCalls& operator=(const BlockingCalls&) = delete;
  /// Does not wait for jobs.
  ~BlockingCalls();

  /// `job` must not throw. When it has finished, `then` is called from the poller, on the engine's thread.
  void run(const ClientIdentity& client, Job job, Job then = {}) {
    submit(pool_, key_of(client), {std::move(job), std::move(then)});
  }
  /// Whether a new job of that client's would have to wait.
  bool is_backed_up(const ClientIdentity& client) const;

  /// Returns a pointer that has the object destroyed on a helper thread, whichever thread releases it last.
  template <typename Object>
  std::shared_ptr<Object> adopt(const ClientIdentity& client, Object object) {
    return {new Object(std::move(object)), [pool = pool_, key = key_of(client)](Object* unused) {
              submit(pool, key, {[unused] { delete unused; }});
            }};
  }

  template <typename Object>
  void discard(const ClientIdentity& client, Object object) {
    adopt(client, std::move(object));
  }

 private:
  using ClientKey = std::pair<pid_t, uid_t>;
  struct Task {
    Job job;
    Job then;
  };
  /// The state that the threads share, since a thread that is stuck can outlast this object.
  struct Pool;

  static ClientKey key_of(const ClientIdentity& client) { return {client.pid, client.user}; }
  static void submit(const std::shared_ptr<Pool>& pool, ClientKey key, Task task);
  void run_continuations();

  std::shared_ptr<Pool> pool_;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
