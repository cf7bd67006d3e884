// Wakes the threads of one process that sleep in `ibv_poll_cq`.
#pragma once

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "emulator/abi/poll_wait.hpp"
#include "emulator/os/futex.hpp"
#include "wire/time.hpp"

namespace rocemu::daemon {

/// A thread may poll the CQs of several devices in turn, and sleeps on the word of only one. So each context
/// of a process holds one of these, and an update to any of them goes to the words of all.
class ProcessWaiters {
 public:
  explicit ProcessWaiters(abi::PollWait& own) : own_{own} { words_->push_back(&own_); }
  ProcessWaiters(const ProcessWaiters&) = delete;
  ProcessWaiters& operator=(const ProcessWaiters&) = delete;
  ~ProcessWaiters() { std::erase(*words_, &own_); }

  /// `other` belongs to an earlier context of the same process.
  void join(const ProcessWaiters& other) {
    words_ = other.words_;
    words_->push_back(&own_);
  }

  /// Call this after each turn. While updates come on every turn, the engine itself may be what makes yields
  /// slow, and a thread that is woken takes its core. So such a stream is announced now and then, and when it
  /// pauses.
  void note_turn(bool has_updates, Time now) {
    constexpr Time kStreamInterval = std::chrono::microseconds{500};
    const bool is_stream = std::exchange(had_updates_, has_updates) && has_updates;
    is_due_ |= has_updates;
    if (!is_due_ || (is_stream && now - announced_at_ < kStreamInterval)) return;
    is_due_ = false;
    announced_at_ = now;
    for (abi::PollWait* wait : *words_) {
      if (wait->note_update()) os::futex_wake_all(wait->word());
    }
  }

 private:
  abi::PollWait& own_;
  std::shared_ptr<std::vector<abi::PollWait*>> words_ = std::make_shared<std::vector<abi::PollWait*>>();
  bool had_updates_ = false;
  bool is_due_ = false;
  Time announced_at_{};
};

}  // namespace rocemu::daemon
