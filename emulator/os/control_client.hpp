// The calling end of the control socket, for the client library and the commands.
#pragma once

#include <string>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/os/guarded_fd.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::os {

inline constexpr const char* kSocketVariable = "ROCEMU_SOCKET";

/// Where a daemon listens when no socket is named.
std::string default_socket_path();
/// ROCEMU_SOCKET, or else the default.
std::string socket_path_from_environment();

/// The connection has ended. Everything that was created through it is gone.
class DaemonGone : public abi::ErrnoError {
 public:
  DaemonGone() : ErrnoError{EIO, "the daemon is gone, or has removed the device"} {}
};

/// The program has closed the socket, or put another file in its place.
class SocketClosed : public abi::ErrnoError {
 public:
  explicit SocketClosed(int descriptor);
};

/// A connection makes one call at a time. Every failure throws `ErrnoError`.
class ControlClient {
 public:
  /// `on_slow_reply` is called for each second that a reply takes.
  explicit ControlClient(const std::string& path, void (*on_slow_reply)() = nullptr);

  template <abi::Request Request>
  Request::Reply call(const Request& request, std::span<const int> send = {},
                      std::span<UniqueFd> receive = {}) {
    typename Request::Reply reply;
    exchange(Request::kType, bytes_of(request), std::as_writable_bytes(std::span{&reply, 1}), send, receive);
    return reply;
  }

  const UniqueFd& socket() const { return socket_.unchecked(); }
  /// False once the program has closed the socket. Any thread may ask.
  bool is_intact() const { return socket_.is_intact(); }
  void disconnect() { socket_.reset(); }

 private:
  /// Returns the socket, and throws if the program has closed it.
  const UniqueFd& checked_socket() const;
  void connect_to(const std::string& path);
  std::optional<ReceivedMessage> await_reply(std::span<std::byte> buffer);
  void exchange(abi::RequestType type, std::span<const std::byte> request, std::span<std::byte> reply,
                std::span<const int> send, std::span<UniqueFd> receive);

  GuardedFd socket_;
  void (*on_slow_reply_)();
};

}  // namespace rocemu::os
