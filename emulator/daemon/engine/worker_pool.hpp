// For --threads: one worker thread for each device, for as long as no device is added.
#pragma once

#include <pthread.h>

#include <memory>
#include <vector>

#include "emulator/daemon/control/control_server.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/device_clock.hpp"
#include "emulator/daemon/engine/fair_mutex.hpp"
#include "emulator/daemon/engine/mailbox.hpp"

namespace rocemu::daemon {

/// A worker takes its device's turns, and sleeps between them on its own poller and mailbox. The engine's
/// thread serves only control requests. Three kinds of lock keep them apart, and are taken in this order:
///
/// 1. A worker holds its turn lock throughout each turn. The engine takes all turn locks for one bounded step
///    of control work, and may then change anything.
/// 2. A worker takes the CM lock in the middle of a turn, to handle a CM packet or timer. The other
///    workers keep running.
/// 3. A worker holds its read lock during a turn, except while it waits for the CM lock. The holder of the CM
///    lock takes all read locks to read the other devices, for a diagnosis or an overdue ACK timer.
///
/// Fault rules, traces and the capture each have a lock of their own, under which none of these is taken.
class WorkerPool {
 public:
  struct Settings {
    /// Workers are pinned to these CPUs in turn. With none, they are not pinned.
    std::vector<unsigned> cpus;
    bool polls_purely = false;
  };

  /// While a pause lives, every worker is between two turns. Its end wakes them, to see what has changed.
  class Pause {
   public:
    explicit Pause(WorkerPool& pool);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    WorkerPool& pool_;
  };

  /// The workers take their first turns after the first pause.
  WorkerPool(const std::vector<Adapter*>& adapters, const ControlServer& server, DeviceClock& clock,
             const Settings& settings);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// During a pause: throws the exception that has ended a worker, if there is one.
  void rethrow_failure() const;
  /// Sleeps until `descriptor` is readable, a worker has failed, or the time has passed.
  void wait(const os::UniqueFd& descriptor, Time most) { engine_mailbox_.wait(descriptor, most); }

 private:
  class Worker;

  void stop();

  DeviceClock& clock_;
  bool polls_purely_;
  Mailbox engine_mailbox_;
  FairMutex cm_lock_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

/// Throws if this process may not use that CPU.
void pin(pthread_t thread, unsigned cpu);

}  // namespace rocemu::daemon
