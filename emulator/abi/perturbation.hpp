// The random choices of `--perturb`, which the library makes for WQEs and CQEs, and the daemon for CM events.
#pragma once

#include <chrono>
#include <cstdint>
#include <random>

namespace rocemu::abi {

/// Each queue has its own, so that its choices depend only on the seed and on its place among the queues.
class Perturbation {
 public:
  Perturbation(std::uint64_t seed, std::uint32_t queue)
      : random_{engine_for(seed, queue)}, long_delays_left_{queue < kEarlyQueues ? kEarlyDelays : 0} {}

  /// From zero up to, but not including, `count`.
  std::uint32_t below(std::uint32_t count) { return static_cast<std::uint32_t>(random_() % count); }

  /// Half of the delays are zero. The first few of a process's first queues are long enough to outlast a
  /// system call or a thread's start. Later ones rarely are, so that a long transfer, or a test that makes
  /// thousands of connections, still ends soon.
  std::chrono::microseconds next_delay() {
    constexpr std::uint32_t kLongestUs = 4000;
    const bool is_long = long_delays_left_ > 0 || below(128) == 0;
    if (long_delays_left_ > 0) --long_delays_left_;
    if (below(2) == 0) return {};
    return std::chrono::microseconds{is_long ? below(kLongestUs) : 1U << below(8)};
  }

 private:
  static constexpr std::uint32_t kEarlyQueues = 256;
  static constexpr std::uint32_t kEarlyDelays = 16;

  static std::minstd_rand engine_for(std::uint64_t seed, std::uint32_t queue) {
    std::seed_seq words{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32U), queue};
    return std::minstd_rand{words};
  }

  std::minstd_rand random_;
  std::uint32_t long_delays_left_;
};

}  // namespace rocemu::abi
