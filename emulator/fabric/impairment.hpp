// What the fault rules have decided to do to one packet.
#pragma once

#include <cstdint>
#include <optional>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::fabric {

struct Impairment {
  enum class Loss : std::uint8_t { kNone, kDropped, kQueueFull };

  /// True if the packet goes on at once, and exactly once.
  bool keeps_timing(Time now) const { return due <= now && copies == 1 && !is_reordered; }
  bool alters_bytes() const { return is_marked || corruption; }
  /// Marks and corrupts the frame.
  void alter(MutableBytes frame) const;

  /// The same for all packets that go one way between two QPs.
  std::uint64_t flow = 0;
  Loss loss = Loss::kNone;
  /// When the packet goes on.
  Time due{};
  unsigned copies = 1;
  bool is_reordered = false;
  bool is_marked = false;
  /// A random number, which chooses the bit to flip.
  std::optional<std::uint64_t> corruption{};
};

}  // namespace rocemu::fabric
