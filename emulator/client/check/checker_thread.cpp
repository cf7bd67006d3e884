#include "emulator/client/check/checker_thread.hpp"

#include <pthread.h>

#include <system_error>
#include <thread>

#include "emulator/client/check/threads.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/yield_backoff.hpp"

namespace rocemu::client::check {

bool CheckerThread::start() {
  if (is_running_ || has_failed_) return is_running_;
  // The thread inherits the signals that the mutex blocks, so the program's handlers never run on it.
  try {
    std::thread{[this] { run(); }}.detach();
    is_running_ = true;
  } catch (const std::system_error& error) {
    has_failed_ = true;
    os::log(os::LogLevel::kWarn,
            std::string{"send buffers are neither checked nor delayed, because no thread can start: "} +
                error.what());
  }
  return is_running_;
}

void CheckerThread::run() {
  using std::chrono::steady_clock;
  constexpr std::chrono::seconds kCountInterval{1};
  pthread_setname_np(pthread_self(), "rocemu-check");
  os::set_short_time_slice(true);

  std::unique_lock lock{mutex_};
  for (Instant next_count = steady_clock::now() + kCountInterval;;) {
    const Instant now = steady_clock::now();
    if (now >= next_count) {
      // A process whose threads have all called pthread_exit() ends only when this one does.
      if (count_live_threads() == 1) break;
      next_count = now + kCountInterval;
    }
    if (now >= due_) due_ = work_();
    wake_up_.wait_until(lock, std::min(due_, next_count));
  }
  is_running_ = false;
}

}  // namespace rocemu::client::check
