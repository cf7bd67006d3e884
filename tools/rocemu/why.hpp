// Incidents in words.
#pragma once

#include "tools/rocemu/remote_daemon.hpp"

namespace rocemu::command {

/// Tells of the failed QPs of this process's descendants, on standard error.
class FailureNotices {
 public:
  explicit FailureNotices(const std::string& socket);

  /// Readable when there is something to tell. Empty once the daemon is gone.
  const os::UniqueFd& descriptor() const { return socket_; }
  /// Whatever has come, without waiting.
  void tell();

 private:
  os::UniqueFd socket_;
  unsigned told_ = 0;
};

}  // namespace rocemu::command
