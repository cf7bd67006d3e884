// The daemon's listening socket, and its name in the file system.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "emulator/daemon/engine/blocking_calls.hpp"

namespace rocemu::daemon {

/// Sends an errno and its reason as the reply to a request. False if that could not be sent.
bool send_error_reply(const os::UniqueFd& socket, int error, std::string_view reason);

class Listener {
 public:
  struct Use {
    int socket_type;
    /// The option that names the path.
    std::string_view option;
  };
  static constexpr Use kForClients{SOCK_SEQPACKET, "--socket"};
  /// Every language that test benches are written in has stream sockets.
  static constexpr Use kForSimulator{SOCK_STREAM, "--sim-port"};

  /// Throws if a daemon or another file has the name. A socket that nobody listens on is removed.
  static void clear_name(const std::string& path, const Use& use = kForClients);

  /// A socket file is private to its user, and appears only once it takes connections.
  /// With a group, its members may use a socket file too.
  explicit Listener(std::string path, std::optional<gid_t> group = {}, const Use& use = kForClients);
  /// Listens at an abstract name in the network namespace in which the socket was made.
  Listener(std::string path, os::UniqueFd socket);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  const std::string& path() const { return path_; }
  const os::UniqueFd& socket() const { return socket_; }
  /// Returns the next connection as a non-blocking socket, or nothing if none waits or no descriptor is free.
  /// In the second case the connection is rejected. Its unread messages may hold descriptors that are slow to
  /// close, so `blocking_calls` closes it, if that is given.
  os::UniqueFd accept(BlockingCalls* blocking_calls = nullptr);
  /// Lets a helper thread close the listening socket, whose waiting connections can be as slow to close.
  os::UniqueFd release_socket() { return std::move(socket_); }
  /// Whether this user may use the socket. A file's permissions decide that before a connection is made. An
  /// abstract name has no permissions, so it admits only root and the daemon's own user.
  bool admits(uid_t user) const;

 private:
  void reject_connection(BlockingCalls* blocking_calls);
  void listen_at(const std::string& path);
  void publish_file(std::optional<gid_t> group);

  std::string path_;
  os::UniqueFd socket_;
  /// A descriptor held in reserve, so that a connection can be accepted and rejected when no other is free.
  os::UniqueFd spare_;
  ino_t inode_ = 0;
};

}  // namespace rocemu::daemon
