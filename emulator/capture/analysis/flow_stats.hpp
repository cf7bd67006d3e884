// The counts and timings of one flow, for the report.
#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "wire/opcode.hpp"
#include "wire/time.hpp"

namespace rocemu::analysis {

/// How often something happened, and where first.
struct Occurrences {
  std::uint64_t count = 0;
  std::uint64_t first_frame = 0;

  void add(std::uint64_t frame) {
    if (count++ == 0) first_frame = frame;
  }
};

struct Durations {
  std::uint64_t count = 0;
  Time least = kNever;
  Time most{};
  double sum = 0;

  void add(Time duration) {
    ++count;
    least = std::min(least, duration);
    most = std::max(most, duration);
    sum += static_cast<double>(duration.count());
  }
  Time mean() const {
    return Time{count == 0 ? 0 : static_cast<Time::rep>(sum / static_cast<double>(count))};
  }
};

/// The addresses and operations that the requests under one rkey have used.
struct MrUsage {
  std::uint64_t first_address = 0;
  std::uint64_t last_address = 0;
  bool is_written = false;
  bool is_read = false;
  bool has_atomics = false;
};

enum class RetryCause : std::uint8_t { kNak, kTimeout, kRnr, kUnknown };

struct FlowStats {
  /// Programs that register memory for each request would otherwise make the list endless.
  static constexpr std::size_t kMaxRegions = 16;

  // All that the flow sent, without the capture's duplicates.
  Occurrences packets;
  Time first_time{};
  Time last_time{};
  /// Indexed by `wire::Operation`.
  std::array<std::uint64_t, wire::kOperationCount> opcodes{};
  std::uint64_t bad_icrcs = 0;
  Occurrences ecn_marks;
  std::uint64_t sequence_naks = 0;
  std::uint64_t rnr_naks = 0;
  std::uint64_t fatal_naks = 0;

  // The flow's requests, and what became of them.
  /// Indexed by `wire::Family`. A message counts once, however often it was sent.
  std::array<std::uint64_t, 7> messages{};
  std::uint64_t partial_messages = 0;
  /// The bytes that were sent, written or asked for.
  std::uint64_t bytes = 0;
  /// Those bytes that the responder was seen to take or to return.
  std::uint64_t confirmed_bytes = 0;
  std::uint64_t gaps = 0;
  /// Retransmitted packets, indexed by `RetryCause`.
  std::array<std::uint64_t, 4> retransmissions{};
  Durations ack_latency;
  std::map<std::uint32_t, MrUsage> regions;
  bool has_more_regions = false;
};

}  // namespace rocemu::analysis
