// Messages on standard error. ROCEMU_LOG names the last level that is shown; the default is "warn".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace rocemu::os {

enum class LogLevel : std::uint8_t { kError, kWarn, kInfo, kDebug };

inline constexpr const char* kLogVariable = "ROCEMU_LOG";

std::optional<LogLevel> parse_log_level(std::string_view name);
bool is_logged(LogLevel level);
/// Writes the line with one system call, so that the lines of several processes do not mix. It keeps errno.
void log(LogLevel level, std::string_view message);
/// After this call a line is dropped if standard error has no room for it. The daemon uses this, since its
/// clients wait on it.
void never_wait_to_log();

}  // namespace rocemu::os
