// Gives a program that opens an RDMA netlink socket a connection to `rocemu run` instead, which answers as
// the kernel would. That is a Unix socket, so the calls that deal in netlink addresses need hooks too.
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/hook.hpp"
#include "emulator/client/common/socket_marks.hpp"
#include "emulator/client/interpose/sysfs_tree.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::client::interpose {
namespace {

constinit SocketMarks netlink_marks;

/// Returns -1 if there is no `rocemu run`.
[[gnu::noinline, gnu::cold]] int open_rdma_netlink(int type) {
  const ErrnoGuard errno_guard;
  PathBuffer reply;
  os::UniqueFd socket{ask_sysfs_server({.kind = abi::SysfsRequest::Kind::kNetlink}, reply)};
  if (!socket || errno_from("socket", [&] { netlink_marks.mark(socket.get()); }) != 0) return -1;
  if ((type & SOCK_NONBLOCK) != 0) fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  if ((type & SOCK_CLOEXEC) == 0) fcntl(socket.get(), F_SETFD, 0);
  return socket.release();
}

/// The kernel's port is zero.
void give_address(pid_t port, void* address, socklen_t room, socklen_t& size) {
  const sockaddr_nl given{.nl_family = AF_NETLINK, .nl_pid = static_cast<std::uint32_t>(port)};
  std::memcpy(address, &given, std::min<std::size_t>(room, sizeof given));
  size = sizeof given;
}

template <typename Receive>
ssize_t receive_from_kernel(int descriptor, void* address, socklen_t* size, Receive receive) {
  if (address == nullptr || size == nullptr || !netlink_marks.has(descriptor)) return receive();
  const socklen_t room = *size;
  const ssize_t result = receive();
  if (result >= 0) give_address(0, address, room, *size);
  return result;
}

}  // namespace

ROCEMU_HOOK(int, socket, (int domain, int type, int protocol)) {
  const int emulated = domain == AF_NETLINK && protocol == NETLINK_RDMA ? open_rdma_netlink(type) : -1;
  return emulated >= 0 ? emulated : ROCEMU_NEXT(socket)(domain, type, protocol);
}

ROCEMU_HOOK(int, bind, (int descriptor, const void* address, socklen_t size)) {
  return netlink_marks.has(descriptor) ? 0 : ROCEMU_NEXT(bind)(descriptor, address, size);
}

ROCEMU_HOOK(int, connect, (int descriptor, const void* address, socklen_t size)) {
  return netlink_marks.has(descriptor) ? 0 : ROCEMU_NEXT(connect)(descriptor, address, size);
}

ROCEMU_HOOK(int, setsockopt, (int descriptor, int level, int option, const void* value, socklen_t size)) {
  if (level == SOL_NETLINK && netlink_marks.has(descriptor)) return 0;
  return ROCEMU_NEXT(setsockopt)(descriptor, level, option, value, size);
}

ROCEMU_HOOK(int, getsockname, (int descriptor, void* address, socklen_t* size)) {
  if (address == nullptr || size == nullptr || !netlink_marks.has(descriptor))
    return ROCEMU_NEXT(getsockname)(descriptor, address, size);
  give_address(getpid(), address, *size, *size);
  return 0;
}

ROCEMU_HOOK(ssize_t, recvmsg, (int descriptor, msghdr* message, int flags)) {
  const auto receive = [&] { return ROCEMU_NEXT(recvmsg)(descriptor, message, flags); };
  return message != nullptr
             ? receive_from_kernel(descriptor, message->msg_name, &message->msg_namelen, receive)
             : receive();
}

ROCEMU_HOOK(ssize_t, recvfrom,
            (int descriptor, void* buffer, std::size_t most, int flags, void* address, socklen_t* size)) {
  return receive_from_kernel(descriptor, address, size, [&] {
    return ROCEMU_NEXT(recvfrom)(descriptor, buffer, most, flags, address, size);
  });
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): what _FORTIFY_SOURCE makes of recvfrom().
ROCEMU_HOOK(ssize_t, __recvfrom_chk,
            (int descriptor, void* buffer, std::size_t most, std::size_t room, int flags, void* address,
             socklen_t* size)) {
  return receive_from_kernel(descriptor, address, size, [&] {
    return ROCEMU_NEXT(__recvfrom_chk)(descriptor, buffer, most, room, flags, address, size);
  });
}

}  // namespace rocemu::client::interpose
