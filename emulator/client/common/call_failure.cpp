#include "emulator/client/common/call_failure.hpp"

#include <cerrno>
#include <string>

#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client {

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

int fail_call(std::string_view verb, int error, std::string_view reason) {
  return fail_with(os::LogLevel::kInfo, verb, error, reason);
}

int fail_probe(std::string_view verb, int error, std::string_view reason) {
  return fail_with(os::LogLevel::kDebug, verb, error, reason);
}

}  // namespace rocemu::client
