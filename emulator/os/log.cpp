#include "emulator/os/log.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <tuple>

namespace rocemu::os {
namespace {

std::atomic<bool> may_wait = true;

bool has_room() {
  pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&stream, 1, 0) != 0;
}

void write_line(std::string_view message) {
  const int saved_errno = errno;
  const std::string line = "rocemu: " + std::string{message} + '\n';
  if (may_wait || has_room()) std::ignore = write(STDERR_FILENO, line.data(), line.size());
  errno = saved_errno;
}

LogLevel level_from_environment() {
  const char* value = std::getenv("ROCEMU_LOG");
  const std::string name = value != nullptr ? value : "";
  if (name == "error") return LogLevel::kError;
  if (name == "info") return LogLevel::kInfo;
  if (name == "debug") return LogLevel::kDebug;
  if (!name.empty() && name != "warn")
    write_line("ROCEMU_LOG is \"" + name + "\"; use error, warn, info or debug");
  return LogLevel::kWarn;
}

}  // namespace

bool is_logged(LogLevel level) {
  static const LogLevel threshold = level_from_environment();
  return level <= threshold;
}

void never_wait_to_log() { may_wait = false; }

void log(LogLevel level, std::string_view message) {
  if (is_logged(level)) write_line(message);
}

}  // namespace rocemu::os
