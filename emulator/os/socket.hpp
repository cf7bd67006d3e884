// Unix sockets that keep message boundaries and carry descriptors.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::os {

/// A path, or "@name" for a name in the abstract namespace, which leaves no file behind.
class UnixAddress {
 public:
  explicit UnixAddress(const std::string& path);

  static bool is_abstract(const std::string& path) { return path.starts_with('@'); }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{};
  socklen_t size_;
};

UniqueFd open_socket(int flags = 0, int type = SOCK_SEQPACKET);
std::pair<UniqueFd, UniqueFd> open_socket_pair();
ucred peer_credentials(const UniqueFd& socket);
/// Returns a socket's inode, which distinguishes it from any file that later gets its number, or zero for any
/// other file. It keeps errno, bypasses any hook on fstat(), and is safe in a signal handler.
ino_t socket_inode(int descriptor);

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span{&value, 1});
}

/// Sends `head` and `body` as one message. False, with errno set, if it was not sent.
bool send_message(const UniqueFd& socket, std::span<const std::byte> head,
                  std::span<const std::byte> body = {}, std::span<const int> descriptors = {});

struct ReceivedMessage {
  /// Empty once the peer has closed its end.
  std::span<const std::byte> bytes;
  std::vector<UniqueFd> descriptors;
  /// Descriptors were sent that this process had no room for.
  bool lost_descriptors = false;
};

/// Returns nothing, with errno set, if the call failed. A longer message is cut to the buffer. `flags` are
/// those of recvmsg().
std::optional<ReceivedMessage> receive_message(const UniqueFd& socket, std::span<std::byte> buffer,
                                               int flags = 0);

}  // namespace rocemu::os
