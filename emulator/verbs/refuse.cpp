#include "emulator/verbs/refuse.hpp"

#include <cerrno>
#include <string>

#include "emulator/os/log.hpp"

namespace rocemu::verbs {

int refuse(std::string_view verb, int error, std::string_view reason) {
  if (os::is_logged(os::LogLevel::kInfo)) {
    const NoCancellation no_cancellation;
    os::log(os::LogLevel::kInfo, std::string{verb} + ": " + std::string{reason});
  }
  errno = error;
  return error;
}

}  // namespace rocemu::verbs
