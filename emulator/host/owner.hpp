// Whose something is, and so who may see it.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

namespace rocemu::host {

/// Root and the user who started the daemon. Only they may steer it, or see other users' traffic.
inline bool is_operator(uid_t user) { return user == 0 || user == geteuid(); }

struct Owner {
  pid_t pid = 0;
  uid_t user = 0;

  bool is_visible_to(uid_t viewer) const { return viewer == user || is_operator(viewer); }
};

}  // namespace rocemu::host
