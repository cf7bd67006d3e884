#include "emulator/daemon/engine/engine.hpp"

#include <fcntl.h>
#include <sys/timerfd.h>

#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

using namespace std::chrono_literals;

/// How long control requests wait while the engine is too busy to sleep.
constexpr Time kControlInterval = 100us;
constexpr Time kIdleControlInterval = 15us;
constexpr Time kLongestLeave = 200ms;
/// A port that pushes back has no way to wake the engine.
constexpr Time kBackPressureRetry = 500us;

void introduce_neighbours(Adapters& adapters) {
  std::vector<const device::Device*> on_switch;
  for (const Adapter& adapter : adapters) {
    if (adapter.ports.front().pipeline.is_on_switch()) on_switch.push_back(&adapter.device);
  }
  for (Adapter& adapter : adapters) adapter.device.set_neighbours(on_switch);
}

}  // namespace

Engine::Engine(Adapters& adapters, ControlServer& server, Poller& poller, const Settings& settings)
    : server_{server},
      poller_{poller},
      polls_purely_{settings.polls_purely},
      alarm_{os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer")},
      alarm_watch_{poller, alarm_, EPOLLIN | EPOLLET, [this] { alarm_time_ = kNever; }} {
  server.set_clock([this] { return read_clock(); });
  introduce_neighbours(adapters);
  for (Adapter& adapter : adapters) data_path_.add(adapter);
  for (const DataPath::ServedPort& port : data_path_.ports()) {
    if (port.link.wake_up().descriptor >= 0) port_watches_.emplace_back(poller, port.device, port.link);
  }
  if (settings.has_threads)
    worker_pool_.emplace(adapters, server, settings);
  else if (!settings.cpus.empty())
    pin(pthread_self(), settings.cpus.front());
}

Engine::PortWatch::PortWatch(Poller& poller, const device::Device& device, const netdev::Port& link)
    : descriptor{os::checked(fcntl(link.wake_up().descriptor, F_DUPFD_CLOEXEC, 0),
                             "cannot copy a descriptor")},
      is_level{link.wake_up().kind == netdev::WakeUp::Kind::kWhileReadable},
      watch{poller, descriptor, events(), [this, &device] {
              // The error of a tap that has been deleted never ends.
              if ((watch.ready() & EPOLLERR) == 0 || !std::exchange(is_level, false)) return;
              watch.set_events(events());
              os::log(os::LogLevel::kError, "the link of " + device.name() + " is gone: restart the daemon");
            }} {}

Time Engine::read_clock() {
  const Time reading = std::chrono::steady_clock::now().time_since_epoch();
  if (is_held_) time_held_ += reading - last_reading_;
  last_reading_ = reading;
  is_held_ = std::ranges::any_of(data_path_.ports(),
                                 [](const DataPath::ServedPort& port) { return port.pipeline.is_stalled(); });
  return reading - time_held_;
}

void Engine::run() {
  // Of the last turn that found work, and of the last look at the poller.
  Time last_work{};
  Time last_check{};
  while (!stopping_) {
    const Time now = read_clock();
    const bool worked = turn(now);
    if (worker_pool_ && (worked || polls_purely_) && server_.lets_devices_run_apart()) {
      leave_work_to(*worker_pool_);
      continue;
    }
    if (worked) {
      policy_.note_work();
      last_work = now;
    } else if (!polls_purely_ &&
               !policy_.keep_polling(now, [this] { return data_path_.is_memory_awaited(); })) {
      sleep();
      read_clock();
      last_check = last_reading_;
      continue;
    }
    if (last_reading_ - last_check >=
        (now - last_work > kIdleControlInterval ? kIdleControlInterval : kControlInterval)) {
      poller_.poll();
      last_check = last_reading_;
    }
  }
  take_leave();
}

void Engine::leave_work_to(WorkerPool& worker_pool) {
  for (PortWatch& port : port_watches_) port.watch.set_events(EPOLLET);
  worker_pool.work_until(poller_.descriptor(), server_.cm().next_deadline(), time_held_);
  for (PortWatch& port : port_watches_) port.watch.set_events(port.events());
  poller_.poll();
}

// Peers on a wire get their disconnects, and need not find out by running out of retries.
void Engine::take_leave() {
  server_.end_all();
  const Time end = last_reading_ + kLongestLeave;
  while (turn(read_clock()) && last_reading_ < end) {
  }
}

bool Engine::turn(Time now) {
  bool worked = server_.clean_up();
  server_.cm().expire(now);
  worked |= data_path_.turn(now);
  return worked;
}

// Announce, look once more, then sleep: a client either sees the announcement or has its work seen.
void Engine::sleep() {
  bool ringing = false;
  server_.for_each_client_context([&](const ClientContext& client) {
    client.doorbell().set_engine_asleep(true);
    ringing |= client.doorbell().is_ringing();
  });
  if (ringing) {
    poller_.poll();
  } else {
    for (const DataPath::ServedPort& port : data_path_.ports()) {
      const Time deadline = std::min({port.device.next_deadline(), port.pipeline.next_deadline(),
                                      port.link.next_deadline(), server_.cm().next_deadline()});
      if (deadline != kNever && !is_held_) set_alarm(deadline + time_held_);
      if (is_held_ || port.pipeline.wants_to_transmit()) set_alarm(last_reading_ + kBackPressureRetry);
    }
    poller_.wait();
  }
  server_.for_each_client_context(
      [](const ClientContext& client) { client.doorbell().set_engine_asleep(false); });
}

// Only ever moves the alarm earlier. Waking too soon is harmless, and setting a timer is slow.
void Engine::set_alarm(Time when) {
  if (when >= alarm_time_) return;
  alarm_time_ = when;
  when = std::max(when, Time{1});  // Zero would switch the timer off.
  const auto seconds = std::chrono::floor<std::chrono::seconds>(when);
  const itimerspec setting{.it_value = {.tv_sec = seconds.count(), .tv_nsec = (when - seconds).count()}};
  os::checked(timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr), "cannot set a timer");
}

}  // namespace rocemu::daemon
