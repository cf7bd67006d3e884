// Limits how far the timers of a port on a wire may run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "wire/time.hpp"

namespace rocemu::daemon {

/// A timer must not fire while its answer lies unread in the port's ring, or has had no time to come because
/// the daemon itself was stopped.
class TimerHorizon {
 public:
  /// A timer that is due after this time must not fire yet.
  Time get() const { return read_up_to_; }

  /// Call this on every turn, with the number of frames that the port has received. `worked_before` tells
  /// whether the last turn did anything, in which case the engine has not slept since.
  void note_turn(Time now, std::size_t frames, bool worked_before) {
    // A turn reads the clock only as it starts, so the timers that a long turn has set are too early.
    const Time last_turn = now - std::exchange(last_start_, now);
    if (worked_before && last_turn > kLongTurn) held_until_ = now + std::min(last_turn, kLongestHold);
    if (now < held_until_) return;

    frames_read_ += frames;
    if (frames != 0 && frames_read_ < kLargestRing) return;
    read_up_to_ = frames == 0 ? now : counted_since_;
    counted_since_ = now;
    frames_read_ = 0;
  }

 private:
  /// Under a flood the ring is never empty, but after this many frames it holds none of the old ones.
  static constexpr std::size_t kLargestRing = 4096;
  static constexpr Time kLongTurn = std::chrono::milliseconds{30};
  static constexpr Time kLongestHold = std::chrono::milliseconds{100};

  Time read_up_to_{};
  Time counted_since_{};
  std::size_t frames_read_ = 0;
  Time last_start_{};
  Time held_until_{};
};

}  // namespace rocemu::daemon
