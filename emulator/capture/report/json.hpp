// What the JSON of reports and of listings has in common.
#pragma once

#include <optional>
#include <string>

#include "emulator/os/json.hpp"
#include "wire/format.hpp"
#include "wire/time.hpp"

namespace rocemu::report {

inline std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline double in_seconds(Time time) { return std::chrono::duration<double>{time}.count(); }

/// For 64-bit values, which many readers of JSON would round.
inline std::string in_hex(std::uint64_t value) { return fmt::format("{:#x}", value); }

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json{};
}

}  // namespace rocemu::report
