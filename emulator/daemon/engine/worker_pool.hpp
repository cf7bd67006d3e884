// For --threads: a thread for each device.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "emulator/daemon/engine/data_path.hpp"

namespace rocemu::daemon {

/// The threads only take their devices' turns, and only while the engine's own thread waits. All else happens
/// on that one, while they rest: control requests, sleeping, and any traffic under rules, traces or a
/// capture. So nothing outside this file has a lock.
class WorkerPool {
 public:
  struct Settings {
    /// They take these in turn. With none, they are not pinned.
    std::vector<unsigned> cpus;
    bool polls_purely = false;
  };

  WorkerPool(Adapters& adapters, const ControlServer& server, const Settings& settings);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// Has the threads work until `descriptor` is readable, the deadline has come, or none of them has anything
  /// to do. The devices' time is the monotonic clock's less `time_held`.
  void work_until(const os::UniqueFd& descriptor, Time deadline, Time time_held);

 private:
  struct alignas(abi::kCacheLine) Member final : device::Barrier {
    Member(WorkerPool& of, const ControlServer& server) : worker_pool{of}, data_path{server} {}
    void enter(Scope scope) override;
    void leave(Scope scope) override;

    WorkerPool& worker_pool;
    DataPath data_path;
    /// Held for each turn, except while it waits at the gate.
    std::mutex turn;
    unsigned depth = 0;
    std::jthread thread;
  };

  void serve(Member& member);
  void take_turns(Member& member);
  void call_off();
  void end();

  Adapters& adapters_;
  bool polls_purely_;
  os::UniqueFd called_off_;
  Time time_held_{};
  std::atomic<bool> is_working_ = false;
  std::atomic<Time> last_work_{};
  std::atomic<unsigned> waiting_at_gate_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t shift_ = 0;
  std::size_t at_work_ = 0;
  bool is_ending_ = false;
  /// What a thread has met, for the engine's own to throw.
  std::exception_ptr failure_;

  std::deque<Member> members_;
};

/// Throws if this process may not use that CPU.
void pin(pthread_t thread, unsigned cpu);

}  // namespace rocemu::daemon
