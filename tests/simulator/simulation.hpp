// One seed: two real devices in virtual time, a bad link, random work, and then a healed link.
#pragma once

#include <cstdint>

#include "emulator/transport/counters.hpp"

namespace rocemu::test {

/// Shows what the seeds exercised, so that a simulator which has gone soft is noticed.
struct Totals {
  std::uint64_t connections = 0;
  std::uint64_t failed_connections = 0;
  transport::Counters counters;
};

/// Throws with the promise that was broken. The same seed always does the same.
void simulate(std::uint64_t seed, Totals& totals);

}  // namespace rocemu::test
