// The link rates that `ibv_rate` has codes for.
#pragma once

#include <algorithm>
#include <array>

namespace rocemu::abi {

struct Rate {
  int code = 0;
  int mbps = -1;
  /// The rate as a multiple of 2.5 Gb/s, where libibverbs defines one.
  int multiple = -1;
};

inline constexpr auto kRates = std::to_array<Rate>({
    {2, 2'500, 1},      {3, 10'000, 4},     {4, 30'000, 12},      {5, 5'000, 2},     {6, 20'000, 8},
    {7, 40'000, 16},    {8, 60'000, 24},    {9, 80'000, 32},      {10, 120'000, 48}, {11, 14'062},
    {12, 56'250},       {13, 112'500},      {14, 168'750},        {15, 25'781},      {16, 103'125},
    {17, 206'250},      {18, 309'375},      {19, 28'125, 11},     {20, 53'125, 20},  {21, 425'000, 160},
    {22, 637'500, 240}, {23, 850'000, 320}, {24, 1'275'000, 480},
});

/// Returns the rate whose `field` has that value, or a rate with code zero if there is none.
constexpr Rate find_rate(int Rate::* field, int value) {
  const auto* found = std::ranges::find(kRates, value, field);
  return found != kRates.end() && value > 0 ? *found : Rate{};
}

}  // namespace rocemu::abi
