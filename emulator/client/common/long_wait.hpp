// Explains a call that hangs. Some mistakes make a verb wait for ever, as on hardware, so after a while the
// library logs what the verb is waiting for.
#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/os/guarded_fd.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client {

/// The time at which to explain a wait that starts now. It comes sooner with ROCEMU_LOG=info.
inline std::chrono::system_clock::time_point time_to_explain_wait() {
  return std::chrono::system_clock::now() + std::chrono::seconds{os::is_logged(os::LogLevel::kInfo) ? 1 : 10};
}

/// The file that was standard error when the library was loaded.
inline const os::FileIdentity first_standard_error = os::FileIdentity::of(STDERR_FILENO);

inline void explain_wait(std::string_view verb, std::string_view reason) {
  const NoCancellation no_cancellation;
  // The program may have reused descriptor 2 for a data file, which an unasked-for warning would corrupt.
  const bool is_same_stream = os::FileIdentity::of(STDERR_FILENO) == first_standard_error;
  os::log(is_same_stream ? os::LogLevel::kWarn : os::LogLevel::kInfo,
          std::string{verb} + " is waiting: " + std::string{reason});
}

/// Takes a lock that the program holds from one call to another, and so can forget to release. A long wait is
/// explained.
inline std::unique_lock<std::timed_mutex> lock_or_explain(std::timed_mutex& mutex, std::string_view verb,
                                                          std::string_view reason) {
  if (!mutex.try_lock() && !mutex.try_lock_until(time_to_explain_wait())) {
    explain_wait(verb, reason);
    mutex.lock();
  }
  return {mutex, std::adopt_lock};
}

/// Formats a count with its noun: "1 event", "2 events".
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string{noun} + (count == 1 ? "" : "s");
}

}  // namespace rocemu::client
