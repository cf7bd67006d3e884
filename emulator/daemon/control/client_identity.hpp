// Identifies the process and the user behind a connection, which decides what it may see and change.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include "emulator/daemon/dma/process.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

/// The operators are root and the user who started the daemon. Only they may make admin requests, or see
/// other users' traffic.
inline bool is_operator(uid_t user) { return user == 0 || user == geteuid(); }

/// A process, with the user that it had when it connected.
struct ClientIdentity : Process {
  static ClientIdentity peer_of(const os::UniqueFd& socket) {
    return {Process::peer_of(socket), os::peer_credentials(socket).uid};
  }

  uid_t user = 0;
  /// The process and its ancestors, among which the monitor looks for a `rocemu run` to tell of a failure.
  /// They are read when it opens a device or an rdma_cm channel, since it may have exited by the time of the
  /// failure.
  Ancestry ancestry{};

  bool is_same_as(const ClientIdentity& other) const {
    return user == other.user && Process::is_same_as(other);
  }
  bool is_visible_to(uid_t viewer) const { return viewer == user || is_operator(viewer); }
};

}  // namespace rocemu::daemon
