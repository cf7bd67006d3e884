// A mutex that threads get in the order in which they ask for it.
#pragma once

#include <atomic>
#include <cstdint>

namespace rocemu::daemon {

/// A busy worker unlocks and locks again at once. With `std::mutex` it would win every time, before a waiting
/// thread had woken up. This is a ticket lock whose waiters sleep.
class FairMutex {
 public:
  void lock() {
    const std::uint32_t ticket = next_ticket_++;
    for (std::uint32_t served = serving_; served != ticket; served = serving_) serving_.wait(served);
  }
  void unlock() {
    ++serving_;
    serving_.notify_all();
  }

 private:
  std::atomic<std::uint32_t> next_ticket_ = 0;
  std::atomic<std::uint32_t> serving_ = 0;
};

}  // namespace rocemu::daemon
