// How a thread that polls a CQ in vain can sleep until the daemon has done something for its process.
#pragma once

#include <atomic>
#include <cstdint>

#include "emulator/abi/ring.hpp"

namespace rocemu::abi {

/// A futex word. Its lowest bit says that a thread may be asleep on it, and the rest changes after the
/// daemon has written a CQE or any other memory of the process.
class PollWait {
 public:
  /// Client side. Only a change of this value has a meaning.
  std::uint32_t updates() const { return word_.load() & ~kHasSleepers; }
  /// Client side. Returns the value on which to sleep, which the word does not have if there has been an
  /// update since `seen`.
  std::uint32_t prepare_to_sleep(std::uint32_t seen) {
    word_.fetch_or(kHasSleepers);
    return seen | kHasSleepers;
  }

  /// Daemon side. Returns true if the caller must wake the sleepers.
  bool note_update() {
    if ((word_.fetch_add(2) & kHasSleepers) == 0) return false;
    word_.fetch_and(~kHasSleepers);
    return true;
  }

  std::atomic<std::uint32_t>& word() { return word_; }

 private:
  static constexpr std::uint32_t kHasSleepers = 1;

  alignas(kCacheLine) std::atomic<std::uint32_t> word_;
};

}  // namespace rocemu::abi
