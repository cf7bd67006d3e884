#include "emulator/client/common/call_failure.hpp"

#include <cerrno>
#include <string>

#include "emulator/os/log.hpp"

namespace rocemu::verbs {

namespace {

int fail_with(os::LogLevel level, std::string_view verb, int error, std::string_view reason) {
  if (os::is_logged(level)) {
    const NoCancellation no_cancellation;
    os::log(level, std::string{verb} + ": " + std::string{reason});
  }
  errno = error;
  return error;
}

}  // namespace

int refuse(std::string_view verb, int error, std::string_view reason) {
  return fail_with(os::LogLevel::kInfo, verb, error, reason);
}

int decline_probe(std::string_view verb, int error, std::string_view reason) {
  return fail_with(os::LogLevel::kDebug, verb, error, reason);
}

}  // namespace rocemu::verbs
