// The core reads no clock. Whoever drives it passes the time in.
#pragma once

#include <chrono>

namespace rocemu {

/// Since an origin that the driver chooses.
using Time = std::chrono::nanoseconds;

inline constexpr Time kNever = Time::max();

}  // namespace rocemu
