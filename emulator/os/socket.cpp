#include "emulator/os/socket.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cstring>

namespace rocemu::os {
namespace {

constexpr std::size_t kMaxDescriptors = 4;

struct alignas(cmsghdr) ControlBuffer : std::array<std::byte, CMSG_SPACE(kMaxDescriptors * sizeof(int))> {};

iovec to_iovec(std::span<const std::byte> bytes) {
  return {.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
}

/// Moves a descriptor above 2. A program that was started with a standard stream closed would otherwise print
/// into our socket.
UniqueFd clear_of_standard_streams(int descriptor) {
  UniqueFd owned{descriptor};
  return descriptor > STDERR_FILENO ? std::move(owned)
                                    : UniqueFd{fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
}

template <typename Call>
ssize_t without_interruption(Call call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

UnixAddress::UnixAddress(const std::string& path)
    : size_{static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size())} {
  if (path.size() >= sizeof address_.sun_path) {
    throw std::system_error{ENAMETOOLONG, std::generic_category(),
                            "a socket path has at most 107 bytes, unlike " + path};
  }
  address_.sun_family = AF_UNIX;
  path.copy(address_.sun_path, path.size());
  if (is_abstract(path)) address_.sun_path[0] = '\0';
}

UniqueFd open_socket(int flags, int type) {
  return clear_of_standard_streams(
      checked(socket(AF_UNIX, type | SOCK_CLOEXEC | flags, 0), "cannot open a socket"));
}

std::pair<UniqueFd, UniqueFd> open_socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "cannot open a socket pair");
  return {UniqueFd{ends[0]}, UniqueFd{ends[1]}};
}

ucred peer_credentials(const UniqueFd& socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size), "cannot identify the peer");
  return credentials;
}

ino_t socket_inode(int descriptor) {
  const int kept_errno = errno;
  struct stat status{};
  const bool is_socket = syscall(SYS_fstat, descriptor, &status) == 0 && S_ISSOCK(status.st_mode);
  errno = kept_errno;
  return is_socket ? status.st_ino : 0;
}

bool send_message(const UniqueFd& socket, std::span<const std::byte> head, std::span<const std::byte> body,
                  std::span<const int> descriptors) {
  std::array parts{to_iovec(head), to_iovec(body)};
  ControlBuffer control{};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  if (!descriptors.empty()) {
    const cmsghdr header{
        .cmsg_len = CMSG_LEN(descriptors.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.data(), &header, sizeof header);
    std::memcpy(&control.at(CMSG_LEN(0)), descriptors.data(), descriptors.size_bytes());
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
  }
  return without_interruption([&] { return sendmsg(socket.get(), &message, MSG_NOSIGNAL); }) >= 0;
}

std::optional<ReceivedMessage> receive_message(const UniqueFd& socket, std::span<std::byte> buffer,
                                               int flags) {
  iovec part = to_iovec(buffer);
  ControlBuffer control{};
  msghdr header{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t size =
      without_interruption([&] { return recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC | flags); });
  if (size < 0) return std::nullopt;

  ReceivedMessage message{.bytes = buffer.first(static_cast<std::size_t>(size)),
                          .lost_descriptors = (header.msg_flags & MSG_CTRUNC) != 0};
  for (cmsghdr* item = CMSG_FIRSTHDR(&header); item != nullptr; item = CMSG_NXTHDR(&header, item)) {
    if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t offset = 0; CMSG_LEN(offset) < item->cmsg_len; offset += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(item) + offset, sizeof descriptor);
      message.lost_descriptors |= !message.descriptors.emplace_back(clear_of_standard_streams(descriptor));
    }
  }
  return message;
}

}  // namespace rocemu::os
