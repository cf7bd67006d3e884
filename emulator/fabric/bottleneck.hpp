// The timing of a link of limited rate and of the queue in front of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

#include "wire/time.hpp"

namespace rocemu::fabric {

/// A bottleneck stores no frames. It keeps only the time at which the last frame will have left.
class Bottleneck {
 public:
  /// The rate is in bit/s.
  explicit Bottleneck(double rate) : seconds_per_byte_{8 / rate} {}

  Time busy_until() const { return busy_until_; }
  std::size_t queued_bytes(Time now) const {
    return static_cast<std::size_t>(std::max(busy_until_ - now, Time{}) / seconds_per_byte_);
  }

  /// Returns when the frame will have left, or nothing if the queue has no room. An empty queue takes a frame
  /// of any size.
  std::optional<Time> enqueue(std::size_t bytes, std::size_t capacity, Time now) {
    if (busy_until_ > now && queued_bytes(now) + bytes > capacity) return std::nullopt;
    busy_until_ =
        std::max(busy_until_, now) + std::chrono::round<Time>(seconds_per_byte_ * static_cast<double>(bytes));
    return busy_until_;
  }

 private:
  std::chrono::duration<double> seconds_per_byte_;
  Time busy_until_{};
};

}  // namespace rocemu::fabric
