// How far the processes of one `rocemu run` have come with the devices, for `--require-traffic`.
#pragma once

#include <algorithm>
#include <array>

#include "emulator/core/transport/queue_pair.hpp"

namespace rocemu::daemon {

struct DeviceUsage {
  /// Only requests that have succeeded count, and not binds, which complete with no packet. A UC or UD
  /// request succeeds once it is sent.
  void count(const transport::QueuePair& pair) {
    using enum transport::Counter;
    const transport::QpCounters& counters = pair.context().diagnostics.counters();
    constexpr std::array kServed{kCompletedReceives, kWritesServed, kReadsServed, kAtomicsServed,
                                 kAtomicWritesServed};
    has_moved_data =
        has_moved_data || (counters[kCompletedSends] > 0 && counters[kSentPackets] > 0) ||
        std::ranges::any_of(kServed, [&](transport::Counter each) { return counters[each] > 0; });
  }

  bool has_opened_device = false;
  bool has_connected_qp = false;
  bool has_moved_data = false;
};

}  // namespace rocemu::daemon
