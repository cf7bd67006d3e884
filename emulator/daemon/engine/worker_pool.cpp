#include "emulator/daemon/engine/worker_pool.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "emulator/os/yield_backoff.hpp"

namespace rocemu::daemon {
namespace {

/// A frame from another device wakes nobody, so all keep polling until none has had work for this long.
constexpr Time kWorkerPatience = std::chrono::microseconds{300};

/// Then the engine's own thread takes a turn, in which rdma_cm learns of the neighbours that have answered.
constexpr Time kLongestShift = std::chrono::milliseconds{10};

Time read_monotonic_clock() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

void pin(pthread_t thread, unsigned cpu) {
  cpu_set_t set{};
  CPU_SET(cpu, &set);
  if (pthread_setaffinity_np(thread, sizeof set, &set) != 0)
    throw std::invalid_argument{fmt::format("--cpus names CPU {}, which the daemon cannot use", cpu)};
}

WorkerPool::WorkerPool(Adapters& adapters, const ControlServer& server, const Settings& settings)
    : adapters_{adapters},
      polls_purely_{settings.polls_purely},
      called_off_{os::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")} {
  for (Adapter& adapter : adapters) members_.emplace_back(*this, server).data_path.add(adapter);
  try {
    for (std::size_t index = 0; index < members_.size(); ++index) {
      Member& member = members_[index];
      member.thread = std::jthread{[this, &member] { serve(member); }};
      pthread_setname_np(member.thread.native_handle(), adapters[index].device.name().c_str());
      if (!settings.cpus.empty())
        pin(member.thread.native_handle(), settings.cpus[index % settings.cpus.size()]);
    }
  } catch (const std::exception&) {
    end();
    throw;
  }
}

WorkerPool::~WorkerPool() { end(); }

void WorkerPool::end() {
  const std::scoped_lock lock{mutex_};
  is_ending_ = true;
  changed_.notify_all();
}

void WorkerPool::work_until(const os::UniqueFd& descriptor, Time deadline, Time time_held) {
  for (std::size_t index = 0; index < members_.size(); ++index)
    adapters_[index].device.set_barrier(&members_[index]);
  time_held_ = time_held;
  last_work_ = read_monotonic_clock() - time_held;
  const Time wait = std::clamp<Time>(deadline - last_work_.load(), {}, kLongestShift);
  is_working_ = true;
  std::unique_lock lock{mutex_};
  ++shift_;
  at_work_ = members_.size();
  lock.unlock();
  changed_.notify_all();

  std::array<pollfd, 2> news{
      {{.fd = descriptor.get(), .events = POLLIN}, {.fd = called_off_.get(), .events = POLLIN}}};
  const timespec timeout{.tv_nsec = wait.count()};
  ppoll(news.data(), news.size(), &timeout, nullptr);

  is_working_ = false;
  lock.lock();
  changed_.wait(lock, [this] { return at_work_ == 0; });
  eventfd_t calls = 0;
  eventfd_read(called_off_.get(), &calls);
  for (Adapter& adapter : adapters_) adapter.device.set_barrier(nullptr);
  if (failure_) std::rethrow_exception(failure_);
}

void WorkerPool::call_off() {
  if (is_working_.exchange(false)) eventfd_write(called_off_.get(), 1);
}

void WorkerPool::serve(Member& member) {
  std::unique_lock lock{mutex_};
  for (std::uint64_t done = 0;; ++done) {
    changed_.wait(lock, [&] { return shift_ != done || is_ending_; });
    if (is_ending_) return;
    lock.unlock();
    try {
      take_turns(member);
      lock.lock();
    } catch (const std::exception&) {
      call_off();
      lock.lock();
      failure_ = std::current_exception();
    }
    if (--at_work_ == 0) changed_.notify_all();
  }
}

void WorkerPool::take_turns(Member& member) {
  for (os::YieldBackoff backoff; is_working_;) {
    // A mutex is not fair, and this thread would have its own again before the waiting one woke up.
    if (waiting_at_gate_ > 0) {
      std::this_thread::yield();
      continue;
    }
    const Time now = read_monotonic_clock() - time_held_;
    std::unique_lock lock{member.turn};
    const bool worked = member.data_path.turn(now);
    lock.unlock();
    if (polls_purely_) continue;
    const Time since_work = now - last_work_.load(std::memory_order_relaxed);
    if (worked && since_work > kWorkerPatience / 8) last_work_.store(now, std::memory_order_relaxed);
    if (worked) continue;
    if (since_work > kWorkerPatience) return call_off();
    backoff.give_way();
  }
}

// Another device may look at this one while it waits here, in the middle of its turn. None ever changes it.
void WorkerPool::Member::enter(Scope /*scope*/) {
  if (depth++ > 0) return;
  ++worker_pool.waiting_at_gate_;
  turn.unlock();
  for (Member& member : worker_pool.members_) member.turn.lock();
}

void WorkerPool::Member::leave(Scope /*scope*/) {
  if (--depth > 0) return;
  for (Member& member : worker_pool.members_) {
    if (&member != this) member.turn.unlock();
  }
  --worker_pool.waiting_at_gate_;
}

}  // namespace rocemu::daemon
