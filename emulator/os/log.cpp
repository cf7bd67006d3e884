#include "emulator/os/log.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <tuple>

#include "emulator/os/socket.hpp"

namespace rocemu::os {
namespace {

std::atomic<bool> may_wait = true;

bool has_room() {
  pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&stream, 1, 0) != 0;
}

/// systemd names the journal's stream in a variable, and reads a line's priority from its start.
bool is_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  const std::string_view name = stream != nullptr ? stream : "";
  return name.ends_with(':' + std::to_string(socket_inode(STDERR_FILENO)));
}

void write_line(LogLevel level, std::string_view message) {
  constexpr std::array kPriorities{"<3>", "<4>", "<6>", "<7>"};
  const int saved_errno = errno;
  const std::string priority = is_journal() ? kPriorities.at(static_cast<std::size_t>(level)) : "";
  const std::string line = priority + "rocemu: " + std::string{message} + '\n';
  if (may_wait || has_room()) std::ignore = write(STDERR_FILENO, line.data(), line.size());
  errno = saved_errno;
}

LogLevel level_from_environment() {
  const char* value = std::getenv(kLogVariable);
  const std::string name = value != nullptr ? value : "";
  const std::optional<LogLevel> level = parse_log_level(name);
  if (!name.empty() && !level)
    write_line(LogLevel::kWarn, "ROCEMU_LOG is \"" + name + "\"; use error, warn, info or debug");
  return level.value_or(LogLevel::kWarn);
}

}  // namespace

std::optional<LogLevel> parse_log_level(std::string_view name) {
  if (name == "error") return LogLevel::kError;
  if (name == "warn") return LogLevel::kWarn;
  if (name == "info") return LogLevel::kInfo;
  if (name == "debug") return LogLevel::kDebug;
  return std::nullopt;
}

bool is_logged(LogLevel level) {
  static const LogLevel threshold = level_from_environment();
  return level <= threshold;
}

void never_wait_to_log() { may_wait = false; }

void log(LogLevel level, std::string_view message) {
  if (is_logged(level)) write_line(level, message);
}

}  // namespace rocemu::os
