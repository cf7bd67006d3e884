// The one thread that the library starts, and only for its checks. It acts while the program calls no verb.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>

#include "emulator/client/common/signal_proof_mutex.hpp"

namespace rocemu::client::check {

using Instant = std::chrono::steady_clock::time_point;

/// Every member but the constructor needs the mutex held. It is never destroyed.
class CheckerThread {
 public:
  /// `work` runs under the mutex, and returns when it is next due.
  CheckerThread(SignalProofMutex& mutex, std::function<Instant()> work)
      : mutex_{mutex}, work_{std::move(work)} {}

  /// Starts the thread unless it is running. False if the process can have no more threads.
  bool start();
  bool is_running() const { return is_running_; }
  void wake_by(Instant time) {
    if (time >= due_) return;
    due_ = time;
    wake_up_.notify_one();
  }

 private:
  void run();

  SignalProofMutex& mutex_;
  std::function<Instant()> work_;
  std::condition_variable_any wake_up_;
  Instant due_ = Instant::max();
  bool is_running_ = false;
  bool has_failed_ = false;
};

}  // namespace rocemu::client::check
