// Identifies a process by more than its id, which the kernel reuses.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {

/// A pidfd of the process that made the connection. Empty if the kernel gives none.
///
/// Before Linux 6.5 it is opened by the id, and may be of a successor. Trust needs more than this.
os::UniqueFd open_peer_process(const os::UniqueFd& socket);

struct Process {
  /// Returns the process that connected the socket.
  static Process peer_of(const os::UniqueFd& socket);

  bool is_same_as(const Process& other) const {
    return pid == other.pid && (serial == other.serial || serial == 0 || other.serial == 0);
  }

  /// Zero outside the daemon's pid namespace.
  pid_t pid = 0;
  /// The inode number of its pidfd, which from Linux 6.9 on no other process ever has. Zero if unknown.
  std::uint64_t serial = 0;
};

/// A process, and then those that it descends from.
using Ancestry = std::shared_ptr<const std::vector<Process>>;

/// It lists nothing if the id has passed to another process. It reads /proc, which can block.
Ancestry ancestry_of(const Process& process);

}  // namespace rocemu::daemon
