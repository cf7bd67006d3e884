// The speeds that a port can report, and how verbs and sysfs write each as lanes of some generation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace rocemu::abi {

struct LinkSpeed {
  std::uint32_t gbps = 0;
  /// The values of `active_width` and `active_speed`.
  std::uint8_t width = 0;
  std::uint8_t lane_speed = 0;
  std::string_view lanes;
};

inline constexpr std::uint32_t kDefaultGbps = 25;

inline constexpr auto kLinkSpeeds = std::to_array<LinkSpeed>({
    {10, 1, 4, "1X QDR"},
    {25, 1, 32, "1X EDR"},
    {40, 2, 4, "4X QDR"},
    {50, 1, 64, "1X HDR"},
    {56, 2, 16, "4X FDR"},
    {100, 2, 32, "4X EDR"},
    {200, 2, 64, "4X HDR"},
    {400, 2, 128, "4X NDR"},
    {800, 4, 128, "8X NDR"},
});

/// All zeros for a speed that is not in the table.
constexpr LinkSpeed link_speed_of(std::uint32_t gbps) {
  const auto* found = std::ranges::find(kLinkSpeeds, gbps, &LinkSpeed::gbps);
  return found != kLinkSpeeds.end() ? *found : LinkSpeed{};
}

}  // namespace rocemu::abi
