#include "emulator/daemon/engine/blocking_calls.hpp"

#include <sys/eventfd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <thread>

namespace rocemu::daemon {
namespace {

constexpr unsigned kMostWorkersOfClient = 4;

}  // namespace

struct BlockingCalls::Pool {
  struct Backlog {
    std::deque<Task> tasks;
    /// The threads that work on it, or are about to.
    unsigned workers = 0;
  };

  explicit Pool(bool has_threads) : may_start_threads{has_threads} {
    sched_getaffinity(0, sizeof cpus, &cpus);
  }

  /// A thread's life. Only one stays while there is nothing to do.
  void serve() {
    // It has inherited the CPU to which the engine may be pinned.
    sched_setaffinity(0, sizeof cpus, &cpus);
    pthread_setname_np(pthread_self(), "worker");
    std::unique_lock lock{mutex};
    for (--promised; true;) {
      while (!calls.empty()) answer_call(lock);
      if (is_ending || has_idle_thread) return;
      has_idle_thread = true;
      has_calls.wait(lock, [this] { return !calls.empty() || is_ending; });
      has_idle_thread = false;
    }
  }

  /// Works until the backlog that has called first is empty.
  void answer_call(std::unique_lock<std::mutex>& lock) {
    const auto backlog = backlogs.find(calls.front());
    calls.pop_front();
    for (std::deque<Task>& tasks = backlog->second.tasks; !tasks.empty();) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exchange(task.job, {})();
      lock.lock();
      if (!task.then) continue;
      follow_ups.push_back(std::exchange(task.then, {}));
      eventfd_write(has_follow_ups.get(), 1);
    }
    if (--backlog->second.workers == 0) backlogs.erase(backlog);
  }

  const bool may_start_threads;
  cpu_set_t cpus{};
  const os::UniqueFd has_follow_ups{os::checked(eventfd(0, EFD_CLOEXEC), "cannot create an eventfd")};

  std::mutex mutex;
  std::condition_variable has_calls;
  std::map<Lane, Backlog> backlogs;
  /// One for each thread that a backlog is waiting for.
  std::deque<Lane> calls;
  /// Threads that have been started, and have not yet looked at the calls.
  std::size_t promised = 0;
  bool has_idle_thread = false;
  bool is_ending = false;
  std::vector<Job> follow_ups;
};

BlockingCalls::BlockingCalls(Poller& poller, bool may_start_threads)
    : pool_{std::make_shared<Pool>(may_start_threads)},
      watch_{poller, pool_->has_follow_ups, EPOLLIN | EPOLLET, [this] { follow_up(); }} {}

BlockingCalls::~BlockingCalls() {
  std::vector<Job> unwanted;
  const std::scoped_lock lock{pool_->mutex};
  unwanted.swap(pool_->follow_ups);
  pool_->is_ending = true;
  pool_->has_calls.notify_all();
}

void BlockingCalls::submit(const std::shared_ptr<Pool>& pool, Lane lane, Task task) {
  std::unique_lock lock{pool->mutex};
  Pool::Backlog& backlog = pool->backlogs[lane];
  backlog.tasks.push_back(std::move(task));
  if (backlog.workers == kMostWorkersOfClient) return;
  ++backlog.workers;
  pool->calls.push_back(lane);
  if (pool->calls.size() <= pool->promised + (pool->has_idle_thread ? 1 : 0)) {
    lock.unlock();
    return pool->has_calls.notify_one();
  }
  if (!pool->may_start_threads) return pool->answer_call(lock);
  try {
    std::thread{&Pool::serve, pool}.detach();
    ++pool->promised;
  } catch (const std::system_error&) {
    pool->answer_call(lock);
  }
}

bool BlockingCalls::is_backed_up(const ClientIdentity& client) const {
  const std::scoped_lock lock{pool_->mutex};
  const auto found = pool_->backlogs.find(lane_of(client));
  return found != pool_->backlogs.end() && found->second.workers == kMostWorkersOfClient;
}

void BlockingCalls::follow_up() {
  std::unique_lock lock{pool_->mutex};
  const std::vector<Job> due = std::exchange(pool_->follow_ups, {});
  lock.unlock();
  for (const Job& then : due) then();
}

}  // namespace rocemu::daemon
