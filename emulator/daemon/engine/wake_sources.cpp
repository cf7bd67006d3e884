#include "emulator/daemon/engine/wake_sources.hpp"

#include <fcntl.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

/// Nothing signals that a link has buffers again, that a capture has caught up, or that another device has
/// handled its frames. A thread that waits for one of these looks again this often.
constexpr Time kRetryInterval = std::chrono::microseconds{500};

}  // namespace

WakeSources::WakeSources(const DataPath& data_path, Poller& poller)
    : data_path_{data_path},
      alarm_{os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer")},
      alarm_watch_{poller, alarm_, EPOLLIN | EPOLLET, [this] { alarm_time_ = kNever; }} {
  for (const DataPath::ServedPort& port : data_path.ports()) {
    if (port.link.rx_notification().descriptor >= 0)
      port_watches_.emplace_back(poller, port.device, port.link);
  }
}

WakeSources::PortWatch::PortWatch(Poller& poller, const device::Device& device, const netdev::FramePort& link)
    : descriptor{os::checked(fcntl(link.rx_notification().descriptor, F_DUPFD_CLOEXEC, 0),
                             "cannot copy a descriptor")},
      is_level{link.rx_notification().kind == netdev::RxNotification::Kind::kWhileReadable},
      watch{poller, descriptor, events(), [this, &device] {
              // A deleted tap reports its error for ever, which would keep a level-triggered watch ready.
              if ((watch.ready() & EPOLLERR) == 0 || !std::exchange(is_level, false)) return;
              watch.set_events(events());
              os::log(os::LogLevel::kError, "the link of " + device.name() + " is gone: restart the daemon");
            }} {}

// The thread announces its sleep and then looks at the doorbells once more. So a client either sees the
// announcement, or has its work seen.
bool WakeSources::arm_doorbells() const {
  bool is_ringing = false;
  data_path_.for_each_client([&](const ClientContext& client) {
    client.doorbell().set_engine_asleep(true);
    is_ringing |= client.doorbell().is_ringing();
  });
  return !is_ringing;
}

bool WakeSources::arm(const DeviceClock::Reading& now, Time deadline) {
  if (!arm_doorbells()) return false;
  deadline = std::min(deadline, data_path_.next_deadline());
  bool must_retry = now.is_stopped;
  for (const DataPath::ServedPort& port : data_path_.ports())
    must_retry |= port.pipeline.wants_to_transmit() || port.device.has_overdue_qps();
  if (deadline != kNever && !now.is_stopped) set_alarm(deadline + (now.monotonic - now.devices));
  if (must_retry) set_alarm(now.monotonic + kRetryInterval);
  return true;
}

void WakeSources::disarm() const {
  data_path_.for_each_client([](const ClientContext& client) { client.doorbell().set_engine_asleep(false); });
}

// The alarm only ever moves earlier. Waking too soon is harmless, and setting a timer is slow.
void WakeSources::set_alarm(Time when) {
  if (when >= alarm_time_) return;
  alarm_time_ = when;
  when = std::max(when, Time{1});  // Zero would switch the timer off.
  const auto seconds = std::chrono::floor<std::chrono::seconds>(when);
  const itimerspec setting{.it_value = {.tv_sec = seconds.count(), .tv_nsec = (when - seconds).count()}};
  os::checked(timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr), "cannot set a timer");
}

}  // namespace rocemu::daemon
