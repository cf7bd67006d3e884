// The queue of a switch towards one of its ports.
#pragma once

#include <random>

#include "emulator/fabric/rule_set.hpp"
#include "wire/congestion.hpp"

namespace rocemu::fabric {

struct SwitchSettings {
  /// In bit/s.
  double rate = 0;
  /// Without one, the switch pushes back and loses nothing.
  std::optional<std::size_t> queue_bytes{};
  /// The share of packets that are marked rises from zero to `most_marked` as the queue grows from the first
  /// depth to the second. Beyond that, all are.
  std::size_t marks_from = 20'000;
  std::size_t marks_all_from = 200'000;
  double most_marked = 0.05;
};

class SwitchQueue {
 public:
  explicit SwitchQueue(const SwitchSettings& settings) : settings_{settings}, link_{settings.rate} {}

  bool is_lossless() const { return !settings_.queue_bytes; }

  /// True while the switch takes no more frames for this port.
  bool pushes_back(Time now) const {
    constexpr std::size_t kLeastDepth = std::size_t{256} << 10U;
    return is_lossless() &&
           link_.queued_bytes(now) >
               std::max(kLeastDepth, std::min(2 * settings_.marks_all_from, kMostHeldBytes / 2));
  }

  /// True if it is the switch that marks the packet.
  bool pass(const Passage& passage, Time now, Fate& fate) {
    const std::size_t depth = link_.queued_bytes(now);
    const std::optional<Time> departure =
        link_.enqueue(passage.frame_size * fate.copies, settings_.queue_bytes.value_or(kMostHeldBytes), now);
    if (!departure) {
      fate.loss = Fate::Loss::kQueueFull;
      return false;
    }
    fate.due += *departure - now;
    const bool marks =
        is_ecn_capable(passage.packet.route) && std::bernoulli_distribution{share_marked_at(depth)}(random_);
    fate.is_marked |= marks;
    return marks;
  }

 private:
  double share_marked_at(std::size_t depth) const {
    if (depth <= settings_.marks_from) return 0;
    if (depth >= settings_.marks_all_from) return 1;
    return settings_.most_marked * static_cast<double>(depth - settings_.marks_from) /
           static_cast<double>(settings_.marks_all_from - settings_.marks_from);
  }

  SwitchSettings settings_;
  Bottleneck link_;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs are to repeat.
  std::minstd_rand random_{1};
};

}  // namespace rocemu::fabric
