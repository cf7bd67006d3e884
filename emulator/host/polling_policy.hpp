// Whether an idle engine should keep polling, or sleep.
#pragma once

#include <algorithm>

#include "wire/time.hpp"

namespace rocemu::host {

/// Polling saves a wake-up when the next work comes from another core. When the engine shares its core
/// with the client that would post that work, polling only delays it. The engine cannot see which case
/// it is in, so it tries: after each failure it sleeps at once for twice as many idle spells.
class PollingPolicy {
 public:
  /// Call on each idle turn.
  bool keep_polling(Time now) {
    if (deadline_ == kNever) {
      if (spells_to_skip_ > 0) {
        --spells_to_skip_;
        return false;
      }
      deadline_ = now + kPatience;
    }
    if (now < deadline_) return true;
    deadline_ = kNever;
    spells_to_skip_ = penalty_;
    penalty_ = std::clamp(2 * penalty_, 1U, kMaxPenalty);
    return false;
  }

  /// Call on each turn that found work.
  void note_work() {
    if (deadline_ == kNever) return;
    deadline_ = kNever;
    penalty_ /= 2;
  }

 private:
  static constexpr Time kPatience = std::chrono::microseconds{20};
  static constexpr unsigned kMaxPenalty = 256;

  /// Of the present spell of polling, if there is one.
  Time deadline_ = kNever;
  unsigned spells_to_skip_ = 0;
  unsigned penalty_ = 0;
};

}  // namespace rocemu::host
