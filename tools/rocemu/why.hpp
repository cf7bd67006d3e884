// Prints the daemon's incidents as sentences, for `rocemu why` and `rocemu run`.
#pragma once

#include "emulator/os/unique_fd.hpp"

namespace rocemu::command {

/// Explains the failed QPs of this process's descendants, on standard error.
class FailurePrinter {
 public:
  explicit FailurePrinter(const std::string& socket);

  /// Readable when a failure has arrived. The descriptor is empty once the daemon is gone.
  const os::UniqueFd& descriptor() const { return socket_; }
  /// Prints the failures that have arrived, without waiting for more.
  void print_pending();

 private:
  os::UniqueFd socket_;
  unsigned printed_ = 0;
};

}  // namespace rocemu::command
