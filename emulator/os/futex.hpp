// Sleeping on a word in memory that two processes share. Neither call is a cancellation point.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

namespace rocemu::os {

/// Returns at once unless the word has that value. `limit` must be below a second.
inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t value,
                       std::chrono::nanoseconds limit) {
  const timespec timeout{.tv_nsec = limit.count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &timeout);
}

inline void futex_wake_all(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace rocemu::os
