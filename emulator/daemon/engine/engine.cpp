#include "emulator/daemon/engine/engine.hpp"

#include <chrono>
#include <vector>

#include "emulator/daemon/engine/polling_policy.hpp"
#include "emulator/daemon/engine/simulator_port.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

using namespace std::chrono_literals;

/// How long control requests wait while the engine is too busy to sleep, and while it polls in vain.
constexpr Time kControlInterval = 100us;
constexpr Time kIdleControlInterval = 15us;
constexpr Time kLongestShutdown = 200ms;

std::vector<Adapter*> plugged_in(Adapters& adapters) {
  std::vector<Adapter*> pointers;
  for (Adapter& adapter : adapters) {
    if (!adapter.is_unplugged) pointers.push_back(&adapter);
  }
  return pointers;
}

void introduce_neighbours(Adapters& adapters) {
  std::vector<const device::Device*> on_switch;
  for (const Adapter& adapter : adapters) {
    if (adapter.ports.front().pipeline.is_on_switch()) on_switch.push_back(&adapter.device);
  }
  for (Adapter& adapter : adapters) adapter.device.set_neighbours(on_switch);
}

}  // namespace

Engine::Engine(Adapters& adapters, ControlServer& server, Poller& poller, const Settings& settings,
               SimulatorPort* simulator)
    : adapters_{adapters},
      server_{server},
      poller_{poller},
      data_path_{server, plugged_in(adapters)},
      clock_{adapters.front().ports.front().pipeline},
      simulator_{simulator},
      settings_{settings} {
  server.set_clock([this] { return device_time(); });
  introduce_neighbours(adapters);
  if (settings.has_threads) {
    workers_.emplace(plugged_in(adapters), server, clock_, settings);
    return;
  }
  wake_sources_.emplace(data_path_, poller);
  if (!settings.cpus.empty()) pin(pthread_self(), settings.cpus.front());
}

Time Engine::device_time() { return simulator_ != nullptr ? simulator_->now() : clock_.read().devices; }

void Engine::run() {
  if (wake_sources_) simulator_ != nullptr ? run_in_steps(*wake_sources_) : run_alone(*wake_sources_);
  while (workers_) {
    run_beside(*workers_);
    workers_.reset();
    if (stopping_) break;
    add_devices();
    workers_.emplace(plugged_in(adapters_), server_, clock_, settings_);
  }
  disconnect_all();
}

void Engine::add_devices() {
  server_.add_devices();
  introduce_neighbours(adapters_);
  data_path_.assign(plugged_in(adapters_));
}

bool Engine::turn(Time now) {
  if (server_.has_devices_to_add()) add_devices();
  bool worked = server_.clean_up();
  server_.cm().expire(now);
  worked |= data_path_.turn(now);
  return worked;
}

void Engine::run_alone(WakeSources& wake_sources) {
  PollingPolicy policy;
  Time last_work{};
  Time last_poll{};
  while (!stopping_) {
    const DeviceClock::Reading now = clock_.read();
    if (turn(now.devices)) {
      policy.note_work(data_path_.has_rung());
      last_work = now.monotonic;
    } else if (!settings_.polls_purely &&
               !policy.keep_polling(now.monotonic, [this] { return data_path_.is_memory_awaited(); })) {
      wake_sources.arm(now, server_.cm().next_deadline()) ? poller_.wait() : poller_.poll();
      wake_sources.disarm();
      last_poll = clock_.read().monotonic;
      continue;
    }
    const bool is_idle = now.monotonic - last_work > kIdleControlInterval;
    if (now.monotonic - last_poll >= (is_idle ? kIdleControlInterval : kControlInterval)) {
      poller_.poll();
      last_poll = now.monotonic;
    }
  }
}

// Time stands still between the simulator's steps, and programs are served all the same.
void Engine::run_in_steps(WakeSources& wake_sources) {
  // A program that sends to its own device could keep the engine busy for ever.
  constexpr int kMostTurnsInStep = 1000;
  while (!stopping_ && !simulator_->has_ended()) {
    const Time now = simulator_->now();
    // An answer to ARP frees the frames that wait for it only in the turn after.
    int idle_turns = 0;
    for (int turns = 0; turns < kMostTurnsInStep && idle_turns < 2; ++turns)
      idle_turns = turn(now) ? 0 : idle_turns + 1;
    if (simulator_->is_stepping())
      simulator_->end_step(
          std::max(std::min(data_path_.next_deadline(), server_.cm().next_deadline()), now + 1ns));
    wake_sources.arm_doorbells() && idle_turns > 0 ? poller_.wait() : poller_.poll();
    wake_sources.disarm();
  }
  if (!stopping_) os::log(os::LogLevel::kWarn, "the simulation has ended, so the daemon stops");
}

void Engine::run_beside(WorkerPool& workers) {
  for (Time sleep{}; !stopping_ && !server_.has_devices_to_add();) {
    if (sleep > Time{}) workers.wait(poller_.descriptor(), sleep);
    const WorkerPool::Pause pause{workers};
    workers.rethrow_failure();
    sleep = take_control_step();
  }
}

Time Engine::take_control_step() {
  const Time now = clock_.read().devices;
  // A device whose worker has slept still has an old time, by which it would judge a QP that is destroyed.
  for (const DataPath::ServedPort& port : data_path_.ports()) port.device.resume(now);
  poller_.poll();
  // A request that lets posted work go first counts on a turn of every device before it is looked at again.
  if (server_.has_deferred_requests()) data_path_.turn(now);
  const bool has_more = server_.clean_up();
  server_.cm().expire(now);
  if (has_more) return {};
  const Time deadline = server_.cm().next_deadline();
  return deadline != kNever ? deadline - now : kNever;
}

// Peers on a wire get their disconnects, and need not find out by running out of retries.
void Engine::disconnect_all() {
  server_.end_all();
  const Time end = clock_.read().monotonic + kLongestShutdown;
  while (turn(device_time()) && clock_.read().monotonic < end) {
  }
}

}  // namespace rocemu::daemon
