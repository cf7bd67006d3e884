// The type of time. The core reads no clock: whoever drives it passes the time in.
#pragma once

#include <chrono>

namespace rocemu {

/// Nanoseconds since an origin that the caller chooses.
using Time = std::chrono::nanoseconds;

inline constexpr Time kNever = Time::max();

}  // namespace rocemu
