// Whose something is, and so who may see it.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include "emulator/daemon/dma/process.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

/// Root and the user who started the daemon. Only they may steer it, or see other users' traffic.
inline bool is_operator(uid_t user) { return user == 0 || user == geteuid(); }

/// A process, with the user that it had when it connected.
struct ClientIdentity : Process {
  static ClientIdentity peer_of(const os::UniqueFd& socket) {
    return {Process::peer_of(socket), os::peer_credentials(socket).uid};
  }

  uid_t user = 0;
  /// Noted when it opens a device or an rdma_cm channel, since it may be gone when something is to be told of
  /// it.
  Ancestry ancestry{};

  bool is_same_as(const ClientIdentity& other) const {
    return user == other.user && Process::is_same_as(other);
  }
  bool is_visible_to(uid_t viewer) const { return viewer == user || is_operator(viewer); }
};

}  // namespace rocemu::daemon
