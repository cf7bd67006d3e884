// Keeps DPDK's interrupt thread from running while a port is in use.
#pragma once

#include <condition_variable>
#include <mutex>

namespace rocemu::dpdk {

/// The memif driver unmaps its rings on that thread when the peer leaves, even in the middle of a burst. It
/// offers no lock, but alarms run on the same thread. So an alarm's callback keeps the thread waiting, and
/// lets it do its work for a moment a hundred times a second.
class InterruptThreadLock {
 public:
  /// Needs a running EAL.
  InterruptThreadLock();
  InterruptThreadLock(const InterruptThreadLock&) = delete;
  InterruptThreadLock& operator=(const InterruptThreadLock&) = delete;
  ~InterruptThreadLock();

  /// Waits until the interrupt thread is idle, and keeps it idle for as long as the lock is held.
  [[nodiscard]] std::unique_lock<std::mutex> hold();

 private:
  static void on_alarm(void* self);
  bool set_alarm();
  void park();

  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_parked_ = false;
  bool is_ending_ = false;
};

}  // namespace rocemu::dpdk
