// Some mistakes make a verb wait for ever, as on hardware. After a while it says what it is waiting for.
#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/os/guarded_fd.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client {

/// When a wait that starts now is to be explained. Sooner for a user who has asked for reasons.
inline std::chrono::system_clock::time_point time_to_explain_wait() {
  return std::chrono::system_clock::now() + std::chrono::seconds{os::is_logged(os::LogLevel::kInfo) ? 1 : 10};
}

/// As the library was loaded.
inline const os::FileIdentity first_standard_error = os::FileIdentity::of(STDERR_FILENO);

inline void explain_wait(std::string_view verb, std::string_view reason) {
  const NoCancellation no_cancellation;
  // Descriptor 2 may be a data file of the program's by now.
  const bool is_same_stream = os::FileIdentity::of(STDERR_FILENO) == first_standard_error;
  os::log(is_same_stream ? os::LogLevel::kWarn : os::LogLevel::kInfo,
          std::string{verb} + " is waiting: " + std::string{reason});
}

/// For a lock that the program holds from one call to another, and can forget to give back.
inline std::unique_lock<std::timed_mutex> lock_or_explain(std::timed_mutex& mutex, std::string_view verb,
                                                          std::string_view reason) {
  if (!mutex.try_lock() && !mutex.try_lock_until(time_to_explain_wait())) {
    explain_wait(verb, reason);
    mutex.lock();
  }
  return {mutex, std::adopt_lock};
}

/// "1 event", "2 events".
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string{noun} + (count == 1 ? "" : "s");
}

}  // namespace rocemu::client
