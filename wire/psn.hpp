// The two 24-bit numbers that address a packet: its place in a stream, and its queue pair.
#pragma once

#include <cstdint>

namespace rocemu::wire {

inline constexpr std::uint32_t kMask24 = 0xFF'FFFF;

/// A packet sequence number. There is no `<`, because a circle cannot be sorted.
class Psn {
 public:
  /// No more PSNs than this may be outstanding, or old packets would look new.
  static constexpr std::uint32_t kHalfSpace = 1U << 23U;

  constexpr Psn() = default;
  explicit constexpr Psn(std::uint32_t raw) : raw_{raw & kMask24} {}

  constexpr std::uint32_t raw() const { return raw_; }
  constexpr Psn operator+(std::uint64_t packets) const {
    return Psn{raw_ + static_cast<std::uint32_t>(packets)};
  }
  constexpr Psn previous() const { return Psn{raw_ - 1}; }
  constexpr bool operator==(const Psn&) const = default;

  /// The number of steps from `earlier` forward to this PSN, in [0, 2^24).
  constexpr std::uint32_t since(Psn earlier) const { return (raw_ - earlier.raw_) & kMask24; }
  constexpr bool is_behind(Psn other) const { return since(other) >= kHalfSpace; }

 private:
  std::uint32_t raw_ = 0;
};

static_assert(Psn{0}.since(Psn{kMask24}) == 1);
static_assert(Psn{kMask24}.is_behind(Psn{0}));

/// A queue pair number.
enum class Qpn : std::uint32_t {};

/// The destination of every multicast packet.
inline constexpr Qpn kMulticastQp{kMask24};

constexpr std::uint32_t raw(Qpn qpn) { return static_cast<std::uint32_t>(qpn); }

}  // namespace rocemu::wire
