// Delays the events of one rdma_cm channel at random, for `--perturb`.
#pragma once

#include <sys/timerfd.h>

#include <functional>
#include <utility>

#include "emulator/abi/perturbation.hpp"
#include "emulator/daemon/engine/poller.hpp"

namespace rocemu::daemon {

/// On Linux a CM event waits for a kernel thread, while completions go straight to the program. So a receive
/// can complete before its connection's ESTABLISHED shows.
class EventDelay {
 public:
  /// `on_due` must show all the events that have been held back.
  EventDelay(Poller& poller, abi::Perturbation perturbation, std::function<void()> on_due)
      : perturbation_{perturbation},
        timer_{os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                           "cannot create a timer")},
        watch_{poller, timer_, EPOLLIN | EPOLLET, [this, show = std::move(on_due)] {
                 is_running_ = false;
                 show();
               }} {}

  /// Call this for each new event. False if it is to show at once.
  bool holds_back() {
    if (is_running_) return true;
    const itimerspec due{
        .it_value = {.tv_nsec = std::chrono::nanoseconds{perturbation_.next_delay()}.count()}};
    is_running_ = due.it_value.tv_nsec != 0 && timerfd_settime(timer_.get(), 0, &due, nullptr) == 0;
    return is_running_;
  }

 private:
  abi::Perturbation perturbation_;
  os::UniqueFd timer_;
  bool is_running_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
