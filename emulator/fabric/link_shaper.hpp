// Limits how fast one port sends, for DCQCN or for a lossless switch that has a rate.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "emulator/fabric/bottleneck.hpp"
#include "wire/frame_draft.hpp"
#include "wire/time.hpp"

namespace rocemu::fabric {

/// The shaper queues nothing. Packets that it has no room for wait in their QPs, where no ACK timer runs for
/// them.
class LinkShaper {
 public:
  /// The rate is in bit/s. The port may run ahead of that rate by up to `most_ahead` bytes, so that a late
  /// turn of the engine costs no bandwidth.
  LinkShaper(double rate, std::size_t most_ahead)
      : link_{rate},
        depth_{std::clamp(static_cast<std::size_t>(rate / 8 * kLeadSeconds), std::size_t{1}, most_ahead)},
        half_lead_{std::chrono::round<Time>(
            std::chrono::duration<double>{static_cast<double>(depth_) * 8 / rate / 2})} {}

  Time sends_again_at() const { return link_.busy_until() - half_lead_; }
  /// How many frames the port may send, once `sends_again_at` has come.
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
