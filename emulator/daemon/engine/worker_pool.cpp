#include "emulator/daemon/engine/worker_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "emulator/daemon/engine/data_path.hpp"
#include "emulator/daemon/engine/polling_policy.hpp"
#include "emulator/daemon/engine/wake_sources.hpp"

namespace rocemu::daemon {

class alignas(abi::kCacheLine) WorkerPool::Worker final : private device::Barrier {
 public:
  Worker(WorkerPool& pool, Adapter& adapter, const ControlServer& server)
      : pool_{pool},
        adapter_{adapter},
        poller_{adapter.worker_poller ? *adapter.worker_poller : adapter.worker_poller.emplace()},
        data_path_{server, {&adapter}},
        wake_sources_{data_path_, poller_},
        thread_{[this] { run(); }} {
    pthread_setname_np(thread_.native_handle(), adapter.device.name().c_str());
  }

  void pin_to(unsigned cpu) { pin(thread_.native_handle(), cpu); }
  void stop() {
    mailbox_.post(Mailbox::Message::kStop);
    thread_.join();
    adapter_.device.set_barrier(nullptr);
  }

  void pause() {
    turn_lock_.lock();
    adapter_.device.set_barrier(nullptr);
  }
  void resume() {
    adapter_.device.set_barrier(this);
    turn_lock_.unlock();
    mailbox_.post(Mailbox::Message::kWake);
  }
  const std::exception_ptr& failure() const { return failure_; }

 private:
  /// How often a busy worker serves its poller, which has the event sockets of its device's clients.
  static constexpr Time kPollInterval = std::chrono::microseconds{100};

  struct Turn {
    explicit Turn(Worker& worker) : turn{worker.turn_lock_}, read{worker.read_lock_} {}

    std::lock_guard<FairMutex> turn;
    std::lock_guard<FairMutex> read;
  };

  void run();
  void step();
  void sleep(const DeviceClock::Reading& now);
  void wake_receivers() const;
  void report_departed_clients() const;
  void enter(Scope scope) override;
  void leave(Scope scope) override;

  WorkerPool& pool_;
  Adapter& adapter_;
  Poller& poller_;
  DataPath data_path_;
  WakeSources wake_sources_;
  PollingPolicy policy_;
  Time last_poll_{};
  Mailbox mailbox_;
  FairMutex turn_lock_;
  FairMutex read_lock_;
  /// How many guards of any scope the device holds, and how many of those are for all devices.
  unsigned guards_ = 0;
  unsigned guards_of_all_ = 0;
  std::exception_ptr failure_;
  std::thread thread_;
};

void WorkerPool::Worker::run() {
  Mailbox::Message message = Mailbox::Message::kNone;
  for (; message == Mailbox::Message::kNone; message = mailbox_.take()) mailbox_.wait();
  try {
    // Every turn comes after the mailbox is emptied, so a worker never sleeps through a change.
    for (; message != Mailbox::Message::kStop; message = mailbox_.take()) step();
  } catch (const std::exception&) {
    const Turn turn{*this};
    failure_ = std::current_exception();
    pool_.engine_mailbox_.post(Mailbox::Message::kWake);
  }
}

void WorkerPool::Worker::step() {
  DeviceClock::Reading now;
  bool worked = false;
  {
    const Turn turn{*this};
    now = pool_.clock_.read();
    if (now.monotonic - last_poll_ >= kPollInterval) {
      poller_.poll();
      report_departed_clients();
      last_poll_ = now.monotonic;
    }
    worked = data_path_.turn(now.devices);
  }
  if (worked) {
    policy_.note_work(data_path_.has_rung());
    return wake_receivers();
  }
  const auto is_memory_awaited = [this] {
    const Turn turn{*this};
    return data_path_.is_memory_awaited();
  };
  if (!pool_.polls_purely_ && !policy_.keep_polling(now.monotonic, is_memory_awaited)) sleep(now);
}

void WorkerPool::Worker::sleep(const DeviceClock::Reading& now) {
  const auto arm = [&] {
    const Turn turn{*this};
    report_departed_clients();
    return wake_sources_.arm(now);
  };
  if (arm()) mailbox_.wait(poller_.descriptor());
  const Turn turn{*this};
  wake_sources_.disarm();
  poller_.poll();
}

// A failed DMA access may be the only sign that a client has died, since a child of it can keep its socket
// open.
void WorkerPool::Worker::report_departed_clients() const {
  data_path_.for_each_client([this](const ClientContext& client) {
    if (client.memory().is_gone() && !client.is_examined())
      pool_.engine_mailbox_.post(Mailbox::Message::kWake);
  });
}

// The switch's rings have no descriptor, so the sender of a frame wakes its receiver.
void WorkerPool::Worker::wake_receivers() const {
  const auto has_unread_frames = [](const AttachedPort& port) { return port.pipeline.has_unread_frames(); };
  for (const std::unique_ptr<Worker>& other : pool_.workers_) {
    if (other.get() != this && std::ranges::any_of(other->adapter_.ports, has_unread_frames))
      other->mailbox_.post(Mailbox::Message::kWake);
  }
}

// The holder of the CM lock may be waiting for this worker's read lock, so the worker lets go of that first.
// Its device can then be read in the middle of a turn, but never changed, since it keeps its turn lock.
void WorkerPool::Worker::enter(Scope scope) {
  if (guards_++ == 0) {
    read_lock_.unlock();
    pool_.cm_lock_.lock();
    read_lock_.lock();
  }
  if (scope != Scope::kAllDevices || guards_of_all_++ > 0) return;
  for (const std::unique_ptr<Worker>& other : pool_.workers_) {
    if (other.get() != this) other->read_lock_.lock();
  }
}

void WorkerPool::Worker::leave(Scope scope) {
  if (scope == Scope::kAllDevices && --guards_of_all_ == 0) {
    for (const std::unique_ptr<Worker>& other : pool_.workers_) {
      if (other.get() != this) other->read_lock_.unlock();
    }
  }
  if (--guards_ == 0) pool_.cm_lock_.unlock();
}

WorkerPool::Pause::Pause(WorkerPool& pool) : pool_{pool} {
  for (const std::unique_ptr<Worker>& worker : pool_.workers_) worker->pause();
}

WorkerPool::Pause::~Pause() {
  for (const std::unique_ptr<Worker>& worker : pool_.workers_) worker->resume();
}

WorkerPool::WorkerPool(const std::vector<Adapter*>& adapters, const ControlServer& server, DeviceClock& clock,
                       const Settings& settings)
    : clock_{clock}, polls_purely_{settings.polls_purely} {
  workers_.reserve(adapters.size());
  try {
    for (std::size_t index = 0; index < adapters.size(); ++index) {
      workers_.push_back(std::make_unique<Worker>(*this, *adapters[index], server));
      if (!settings.cpus.empty()) workers_.back()->pin_to(settings.cpus[index % settings.cpus.size()]);
    }
  } catch (const std::exception&) {
    stop();
    throw;
  }
}

WorkerPool::~WorkerPool() { stop(); }

// Workers use each other's locks and mailboxes, so none is destroyed until all have stopped.
void WorkerPool::stop() {
  for (const std::unique_ptr<Worker>& worker : workers_) worker->stop();
}

void WorkerPool::rethrow_failure() const {
  for (const std::unique_ptr<Worker>& worker : workers_) {
    if (worker->failure()) std::rethrow_exception(worker->failure());
  }
}

void pin(pthread_t thread, unsigned cpu) {
  cpu_set_t set{};
  CPU_SET(cpu, &set);
  if (pthread_setaffinity_np(thread, sizeof set, &set) != 0)
    throw std::invalid_argument{fmt::format("--cpus names CPU {}, which the daemon cannot use", cpu)};
}

}  // namespace rocemu::daemon
