// Usage: simulator COUNT [FIRST_SEED [classic|adaptive]]. With no kind of recovery, the seeds run with each.
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string_view>
#include <tuple>

#include "tests/simulator/simulation.hpp"
#include "wire/format.hpp"

namespace rocemu::test {
namespace {

using enum transport::Counter;

/// A run of this many seeds must have met each of the cases below.
constexpr std::uint64_t kRepresentativeCount = 100;
constexpr std::array kHardCases{
    kRetransmittedPackets, kDuplicateRequests, kSequenceNaksReceived, kImplicitNaks,      kAckTimeouts,
    kRnrNaksReceived,      kDropBadIcrc,       kDropStaleResponse,    kDropAccessDenied,  kCmRetries,
    kCmDuplicates,         kCmSentMras,        kCmSentRejects,        kCmSentSidrReplies, kDropCmUnexpected,
    kPathMigrations,       kFlushesServed,     kAtomicWritesServed};

bool report(const Totals& totals, std::uint64_t count, transport::Recovery recovery) {
  fmt::print("{} connections, of which {} failed on memory that was taken away; {} packets\n",
             totals.connections, totals.failed_connections, totals.counters[kSentPackets]);
  fmt::print("{} calls through rdma_cm, of which data completed {}\n", totals.cm_attempts, totals.lost_rtus);
  fmt::print("replay checked {} of {} captured RC packets, and {} bytes read\n", totals.replayed_packets,
             totals.captured_packets, totals.compared_bytes);
  fmt::print(
      "under load, {} healthy QPs finished, {} of them later than their retries allow; {} with no peer "
      "failed\n",
      totals.healthy_qps, totals.long_waits, totals.unanswered_qps);
  fmt::print("the predicted path saved {} memory accesses; {} loss probes\n", totals.saved_accesses,
             totals.counters[kLossProbes]);
  const bool has_probed = totals.counters[kLossProbes] > 0;
  bool is_thorough = totals.saved_accesses > 0 &&
                     has_probed == (recovery == transport::Recovery::kAdaptive) && totals.long_waits > 0 &&
                     totals.unanswered_qps > 0 && totals.failed_connections < totals.connections / 4 &&
                     totals.lost_rtus > 0 && totals.replayed_packets >= totals.captured_packets * 95 / 100 &&
                     totals.compared_bytes > 0;
  for (const transport::Counter counter : kHardCases) {
    fmt::print("  {:<24}{:>10}\n", counter, totals.counters[counter]);
    is_thorough &= totals.counters[counter] > 0;
  }
  if (is_thorough || count < kRepresentativeCount) return true;
  fmt::print("too many connections failed, replay checked too little, or a hard case was never met\n");
  return false;
}

bool run(std::uint64_t count, std::uint64_t first, std::string_view kind) {
  if (kind != "classic" && kind != "adaptive") throw std::invalid_argument{"no such recovery"};
  const auto recovery = kind == "classic" ? transport::Recovery::kClassic : transport::Recovery::kAdaptive;
  Totals totals;
  std::uint64_t failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    try {
      simulate_traffic(seed, recovery, totals);
      simulate_cm(seed, recovery, totals);
      simulate_load(seed, recovery, totals);
    } catch (const std::exception& broken) {
      ++failures;
      fmt::print("seed {0} broke this promise: {1}. Repeat it with `tools/dev simulate 1 {0} {2}`\n", seed,
                 broken.what(), kind);
      std::ignore = std::fflush(stdout);  // A long run should not keep this until its end.
    }
  }
  const bool is_thorough = report(totals, count, recovery);
  fmt::print("seeds with {} recovery: {} passed, {} failed\n", kind, count - failures, failures);
  return failures == 0 && is_thorough;
}

}  // namespace
}  // namespace rocemu::test

int main(int argc, char** argv) {
  try {
    if (argc < 2 || argc > 4) throw std::invalid_argument{"wrong number of arguments"};
    const auto passes = [&](std::string_view kind) {
      return rocemu::test::run(std::stoull(argv[1]), argc > 2 ? std::stoull(argv[2]) : 0, kind);
    };
    if (argc > 3) return passes(argv[3]) ? 0 : 1;
    const bool has_classic_passed = passes("classic");
    return passes("adaptive") && has_classic_passed ? 0 : 1;
  } catch (const std::exception&) {
    std::ignore = std::fputs("usage: simulator COUNT [FIRST_SEED [classic|adaptive]]\n", stderr);
    return 2;
  }
}
