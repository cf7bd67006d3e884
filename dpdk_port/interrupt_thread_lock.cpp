#include "dpdk_port/interrupt_thread_lock.hpp"

#include <rte_alarm.h>

#include <chrono>

#include "dpdk_port/eal.hpp"

namespace rocemu::dpdk {
namespace {

constexpr std::chrono::milliseconds kParkedFor{10};
/// An alarm that is due at once would run again before the thread has looked at its other descriptors.
constexpr std::chrono::microseconds kRunsFor{50};

}  // namespace

InterruptThreadLock::InterruptThreadLock() {
  if (!set_alarm()) throw_last_error("cannot set an alarm");
}

InterruptThreadLock::~InterruptThreadLock() {
  {
    const std::scoped_lock lock{mutex_};
    is_ending_ = true;
  }
  changed_.notify_all();
  rte_eal_alarm_cancel(on_alarm, this);  // It waits for a callback that is running.
}

std::unique_lock<std::mutex> InterruptThreadLock::hold() {
  std::unique_lock lock{mutex_};
  changed_.wait(lock, [this] { return is_parked_; });
  return lock;
}

void InterruptThreadLock::on_alarm(void* self) { static_cast<InterruptThreadLock*>(self)->park(); }

bool InterruptThreadLock::set_alarm() { return rte_eal_alarm_set(kRunsFor.count(), on_alarm, this) == 0; }

void InterruptThreadLock::park() {
  std::unique_lock lock{mutex_};
  is_parked_ = true;
  changed_.notify_all();
  // Without a next alarm the thread would never come back, so it stays until it has one.
  while (!changed_.wait_for(lock, kParkedFor, [this] { return is_ending_; }) && !set_alarm()) {
  }
  is_parked_ = false;
}

}  // namespace rocemu::dpdk
