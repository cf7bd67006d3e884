#include "emulator/host/engine.hpp"

#include <fcntl.h>
#include <sys/timerfd.h>

#include "emulator/os/log.hpp"

namespace rocemu::host {
namespace {

using namespace std::chrono_literals;

/// How long control requests wait while the engine is too busy to sleep.
constexpr Time kControlInterval = 100us;
/// While frames are moving, the answer that a timer waits for may be among them. Timers then fire this late.
constexpr Time kTimerGrace = 2ms;
constexpr Time kLongestLeave = 200ms;
/// A port that pushes back has no way to wake the engine.
constexpr Time kBackPressureRetry = 500us;

}  // namespace

Engine::Engine(Adapters& adapters, ControlServer& server, Poller& poller)
    : adapters_{adapters},
      server_{server},
      poller_{poller},
      alarm_{os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer")},
      alarm_watch_{poller, alarm_, EPOLLIN | EPOLLET, [this] { alarm_time_ = kNever; }} {
  server.set_clock([this] { return read_clock(); });
  for (Adapter& adapter : adapters_) {
    for (const Cable& cable : adapter.cables) {
      paths_.push_back({cable, adapter.device});
      if (cable.link.wake_up().descriptor >= 0)
        port_watches_.emplace_back(poller, adapter.device, cable.link);
    }
  }
}

Engine::PortWatch::PortWatch(Poller& poller, const device::Device& device, const net::Port& link)
    : descriptor{os::checked(fcntl(link.wake_up().descriptor, F_DUPFD_CLOEXEC, 0),
                             "cannot copy a descriptor")},
      is_level{link.wake_up().kind == net::WakeUp::Kind::kWhileReadable},
      watch{poller, descriptor, is_level ? EPOLLIN : EPOLLIN | EPOLLET, [this, &device] {
              // The error of a tap that has been deleted never ends.
              if ((watch.ready() & EPOLLERR) == 0 || !std::exchange(is_level, false)) return;
              watch.set_events(EPOLLIN | EPOLLET);
              os::log(os::LogLevel::kError, "the link of " + device.name() + " is gone: restart the daemon");
            }} {}

Time Engine::read_clock() {
  const Time reading = std::chrono::steady_clock::now().time_since_epoch();
  if (is_held_) time_held_ += reading - last_reading_;
  last_reading_ = reading;
  is_held_ = std::ranges::any_of(paths_, [](const Path& path) { return path.link.holds_network(); });
  return reading - time_held_;
}

void Engine::run() {
  while (!stopping_) {
    const Time now = read_clock();
    if (turn(now)) {
      policy_.note_work();
    } else if (!policy_.keep_polling(now, [this] { return is_memory_awaited(); })) {
      sleep();
      read_clock();
      last_control_check_ = last_reading_;
      continue;
    }
    if (last_reading_ - last_control_check_ >= kControlInterval) {
      poller_.poll();
      last_control_check_ = last_reading_;
    }
  }
  take_leave();
}

// A few writes that complete nothing at their target, and then a pause, are what a program that spins on
// memory looks like. That holds until something completes there, or data comes in bulk.
bool Engine::is_memory_awaited() {
  using transport::Counter;
  constexpr std::uint64_t kBulk = 24;
  Arrivals now;
  for (const Path& path : paths_) {
    const transport::Counters& counters = path.port.counters;
    now.packets += counters[Counter::kReceivedPackets];
    now.writes += counters[Counter::kWritesServed];
    now.others += counters[Counter::kCompletedReceives] + counters[Counter::kReadsServed] +
                  counters[Counter::kAtomicsServed];
  }
  const Arrivals before = std::exchange(arrivals_, now);
  if (now.writes != before.writes || now.others != before.others)
    is_memory_awaited_ =
        now.writes - before.writes > now.others - before.others && now.packets - before.packets < kBulk;
  return is_memory_awaited_;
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
  for (const Path& path : paths_) path.link.tick(now);
  server_.cm().expire(now);
  for (Adapter& adapter : adapters_) worked |= adapter.device.resume(now);
  worked |= collect_doorbells();
  worked |= transmit(now);
  worked |= receive(now);
  worked |= expire_timers(worked ? now - kTimerGrace : now);
  return worked;
}

bool Engine::collect_doorbells() {
  bool rang = false;
  server_.for_each_attachment([&](Attachment& client) {
    if (!client.doorbell().is_ringing()) return;
    rang = true;
    client.doorbell().collect([&](std::uint32_t qpn) { client.context().ring_doorbell(wire::Qpn{qpn}); });
  });
  return rang;
}

bool Engine::transmit(Time now) {
  bool worked = false;
  for (const Path& path : paths_) {
    if (!path.device.wants_to_transmit(path.port)) continue;
    const std::span<MutableBytes> buffers = path.link.transmit_buffers();
    if (buffers.empty()) continue;
    const std::size_t count = path.device.transmit(path.port, buffers, now);
    if (count > 0) path.link.transmit(buffers.first(count));
    worked |= count > 0 || path.device.wants_to_transmit(path.port);
  }
  return worked;
}

bool Engine::receive(Time now) {
  bool worked = false;
  for (const Path& path : paths_) {
    if (!path.port.takes_frames(now)) continue;
    const std::span<const Bytes> frames = path.link.receive();
    if (frames.empty()) continue;
    path.device.receive(path.port, frames, now);
    worked = true;
  }
  return worked;
}

bool Engine::expire_timers(Time up_to) {
  bool worked = false;
  for (Adapter& adapter : adapters_) {
    if (adapter.device.next_deadline() > up_to) continue;
    adapter.device.expire(up_to);
    worked = true;
  }
  return worked;
}

// Announce, look once more, then sleep: a client either sees the announcement or has its work seen.
void Engine::sleep() {
  bool ringing = false;
  server_.for_each_attachment([&](const Attachment& client) {
    client.doorbell().set_engine_asleep(true);
    ringing |= client.doorbell().is_ringing();
  });
  if (ringing) {
    poller_.poll();
  } else {
    for (const Path& path : paths_) {
      const Time deadline =
          std::min({path.device.next_deadline(), path.link.next_deadline(), server_.cm().next_deadline()});
      if (deadline != kNever && !is_held_) set_alarm(deadline + time_held_);
      if (is_held_ || path.device.wants_to_transmit(path.port)) set_alarm(last_reading_ + kBackPressureRetry);
    }
    poller_.wait();
  }
  server_.for_each_attachment([](const Attachment& client) { client.doorbell().set_engine_asleep(false); });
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

}  // namespace rocemu::host
