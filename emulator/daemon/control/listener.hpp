// The daemon's listening socket, and its name in the file system.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "emulator/daemon/engine/blocking_calls.hpp"

namespace rocemu::daemon {

/// False if it was not sent.
bool send_error_reply(const os::UniqueFd& socket, int error, std::string_view reason);

class Listener {
 public:
  /// Throws if a daemon or another file has the name. A socket that nobody listens on is removed.
  static void clear_name(const std::string& path);

  /// A socket file is private to its user, and appears only once it takes connections.
  /// With a group, its members may use a socket file too.
  explicit Listener(std::string path, std::optional<gid_t> group = {});
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  const std::string& path() const { return path_; }
  const os::UniqueFd& socket() const { return socket_; }
  /// The next connection, which never blocks. Empty if there is none, or no descriptor for it. One that is
  /// turned away may hold descriptors that are slow to close, so `blocking_calls` close it, if there are any.
  os::UniqueFd accept(BlockingCalls* blocking_calls = nullptr);
  /// For the same reason, as connections may be waiting in it.
  os::UniqueFd release_socket() { return std::move(socket_); }
  /// A file's permissions decide who may connect. An abstract name has none, so this stands in.
  bool admits(uid_t user) const;

 private:
  void turn_away(BlockingCalls* blocking_calls);
  void listen_at(const std::string& path);
  void publish_file(std::optional<gid_t> group);

  std::string path_;
  os::UniqueFd socket_;
  /// Given up to turn a connection away when there is no other descriptor for it.
  os::UniqueFd spare_;
  ino_t inode_ = 0;
};

}  // namespace rocemu::daemon
