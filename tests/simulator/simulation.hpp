// One seed: two real devices in virtual time, a bad link, random WQEs, and then a healed link.
#pragma once

#include <cstdint>

#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/tuning.hpp"

namespace rocemu::test {

/// Shows what the seeds exercised, so that a simulator which no longer reaches the hard cases is noticed.
struct Totals {
  std::uint64_t connections = 0;
  std::uint64_t failed_connections = 0;
  std::uint64_t cm_attempts = 0;
  /// Connections that data completed, ahead of their RTU.
  std::uint64_t lost_rtus = 0;
  /// The sound RC packets in the captures, and what replay could check.
  std::uint64_t captured_packets = 0;
  std::uint64_t replayed_packets = 0;
  std::uint64_t compared_bytes = 0;
  /// Under load: healthy QPs, those of them that waited longer than all their retries allow, and QPs with no
  /// peer.
  std::uint64_t healthy_qps = 0;
  std::uint64_t long_waits = 0;
  std::uint64_t unanswered_qps = 0;
  /// The memory accesses that the predicted path has saved, beside the general one.
  std::int64_t saved_accesses = 0;
  transport::Counters counters;
};

// Each throws with the promise that was broken. The same seed always does the same.
void simulate_traffic(std::uint64_t seed, transport::Recovery recovery, Totals& totals);
void simulate_cm(std::uint64_t seed, transport::Recovery recovery, Totals& totals);
void simulate_load(std::uint64_t seed, transport::Recovery recovery, Totals& totals);

}  // namespace rocemu::test
