// The link from a port to the switch, where that has a rate.
#pragma once

#include "emulator/fabric/bottleneck.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::fabric {

/// Frames for which it has no room wait in their QPs, where no retry timer runs for them.
class Uplink {
 public:
  /// In bit/s. The port may run ahead of that by up to `most_ahead` bytes, so that it loses nothing by a late
  /// turn.
  Uplink(double rate, std::size_t most_ahead)
      : link_{rate},
        depth_{std::clamp(static_cast<std::size_t>(rate / 8 * kLeadSeconds), std::size_t{1}, most_ahead)},
        half_lead_{std::chrono::round<Time>(
            std::chrono::duration<double>{static_cast<double>(depth_) * 8 / rate / 2})} {}

  Time sends_again_at() const { return link_.busy_until() - half_lead_; }
  /// In frames, once that time has come.
  std::size_t room(Time now) const {
    return 1 + ((depth_ - std::min(depth_, link_.queued_bytes(now))) / wire::kMaxFrameSize);
  }
  void note_sent(std::size_t bytes, Time now) { link_.enqueue(bytes, SIZE_MAX, now); }

 private:
  static constexpr double kLeadSeconds = 0.001;

  Bottleneck link_;
  std::size_t depth_;
  Time half_lead_;
};

}  // namespace rocemu::fabric
