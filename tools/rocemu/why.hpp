// Incidents in words.
#pragma once

#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {

/// Tells of the failed QPs of this process's descendants, on standard error.
class FailurePrinter {
 public:
  explicit FailurePrinter(const std::string& socket);

  /// Readable when there is something to tell. Empty once the daemon is gone.
  const os::UniqueFd& descriptor() const { return socket_; }
  /// Whatever has come, without waiting.
  void print_pending();

 private:
  os::UniqueFd socket_;
  unsigned printed_ = 0;
};

}  // namespace rocemu::command
