#include "emulator/daemon/engine/blocking_calls.hpp"

#include <sys/eventfd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

namespace rocemu::daemon {
namespace {

constexpr unsigned kMaxThreadsPerClient = 4;

}  // namespace

struct BlockingCalls::Pool {
  struct Backlog {
    std::deque<Task> tasks;
    /// How many threads work on these tasks, or are about to.
    unsigned threads = 0;
  };

  explicit Pool(bool has_threads) : may_start_threads{has_threads} {
    sched_getaffinity(0, sizeof cpus, &cpus);
  }

  /// The body of each thread. When there is nothing to do, all but one of them exit.
  void serve() {
    // A new thread inherits the engine's affinity, and must not compete for a CPU to which the engine is
    // pinned.
    sched_setaffinity(0, sizeof cpus, &cpus);
    pthread_setname_np(pthread_self(), "blocking-call");
    std::unique_lock lock{mutex};
    for (--starting; true;) {
      while (!waiting.empty()) drain_next_backlog(lock);
      if (is_ending || has_idle_thread) return;
      has_idle_thread = true;
      has_waiting.wait(lock, [this] { return !waiting.empty() || is_ending; });
      has_idle_thread = false;
    }
  }

  /// Runs the jobs of the client that has waited longest for a thread, until it has none left.
  void drain_next_backlog(std::unique_lock<std::mutex>& lock) {
    const auto backlog = backlogs.find(waiting.front());
    waiting.pop_front();
    for (std::deque<Task>& tasks = backlog->second.tasks; !tasks.empty();) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exchange(task.job, {})();
      lock.lock();
      if (!task.then) continue;
      continuations.push_back(std::exchange(task.then, {}));
      eventfd_write(has_continuations.get(), 1);
    }
    if (--backlog->second.threads == 0) backlogs.erase(backlog);
  }

  const bool may_start_threads;
  cpu_set_t cpus{};
  const os::UniqueFd has_continuations{os::checked(eventfd(0, EFD_CLOEXEC), "cannot create an eventfd")};

  std::mutex mutex;
  std::condition_variable has_waiting;
  std::map<ClientKey, Backlog> backlogs;
  /// A client's key is here once for each thread that its backlog is waiting for.
  std::deque<ClientKey> waiting;
  /// Threads that have been started, and have not yet looked at `waiting`.
  std::size_t starting = 0;
  bool has_idle_thread = false;
  bool is_ending = false;
  std::vector<Job> continuations;
};

BlockingCalls::BlockingCalls(Poller& poller, bool may_start_threads)
    : pool_{std::make_shared<Pool>(may_start_threads)},
      watch_{poller, pool_->has_continuations, EPOLLIN | EPOLLET, [this] { run_continuations(); }} {}

BlockingCalls::~BlockingCalls() {
  std::vector<Job> unwanted;
  const std::scoped_lock lock{pool_->mutex};
  unwanted.swap(pool_->continuations);
  pool_->is_ending = true;
  pool_->has_waiting.notify_all();
}

void BlockingCalls::submit(const std::shared_ptr<Pool>& pool, ClientKey key, Task task) {
  std::unique_lock lock{pool->mutex};
  Pool::Backlog& backlog = pool->backlogs[key];
  backlog.tasks.push_back(std::move(task));
  if (backlog.threads == kMaxThreadsPerClient) return;
  ++backlog.threads;
  pool->waiting.push_back(key);
  if (pool->waiting.size() <= pool->starting + (pool->has_idle_thread ? 1 : 0)) {
    lock.unlock();
    return pool->has_waiting.notify_one();
  }
  if (!pool->may_start_threads) return pool->drain_next_backlog(lock);
  try {
    std::thread{&Pool::serve, pool}.detach();
    ++pool->starting;
  } catch (const std::system_error&) {
    pool->drain_next_backlog(lock);
  }
}

bool BlockingCalls::is_backed_up(const ClientIdentity& client) const {
  const std::scoped_lock lock{pool_->mutex};
  const auto found = pool_->backlogs.find(key_of(client));
  return found != pool_->backlogs.end() && found->second.threads == kMaxThreadsPerClient;
}

void BlockingCalls::run_continuations() {
  std::unique_lock lock{pool_->mutex};
  const std::vector<Job> due = std::exchange(pool_->continuations, {});
  lock.unlock();
  for (const Job& then : due) then();
}

}  // namespace rocemu::daemon
