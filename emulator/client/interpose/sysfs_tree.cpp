// These are raw system calls, so that none is a cancellation point or reaches another library's hooks.
#include "emulator/client/interpose/sysfs_tree.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "emulator/os/placement.hpp"

namespace rocemu::client::interpose {
namespace {

template <typename... Arguments>
long uninterrupted_syscall(long number, Arguments... arguments) {
  long result = syscall(number, arguments...);
  while (result < 0 && errno == EINTR) result = syscall(number, arguments...);
  return result;
}

// The program would only find no devices.
void tell_of_other_namespace() {
  static constinit std::atomic_flag has_told;
  const char* cause = os::explain_other_namespace();
  if (cause == nullptr || has_told.test_and_set()) return;
  for (const char* text : {"rocemu: sysfs and netlink show no devices: ", cause, "\n"})
    syscall(SYS_write, STDERR_FILENO, text, std::strlen(text));
}

bool connect_to_server(long socket, std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (!name.starts_with('@') || name.size() > sizeof address.sun_path) return false;
  name.copy(&address.sun_path[1], name.size() - 1, 1);
  if (uninterrupted_syscall(SYS_connect, socket, &address, offsetof(sockaddr_un, sun_path) + name.size()) <
      0) {
    tell_of_other_namespace();
    return false;
  }

  // Anyone can take an abstract name once it is free.
  ucred owner{};
  socklen_t size = sizeof owner;
  return syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &owner, &size) == 0 &&
         (owner.uid == 0 || owner.uid == syscall(SYS_geteuid));
}

}  // namespace

int ask_sysfs_server(abi::SysfsRequest request, PathBuffer& reply) {
  const char* name = secure_getenv(abi::kTreeSocketVariable);
  if (name == nullptr) return -1;
  const long socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (socket < 0) return -1;
  request.key = os::own_key();
  const auto read_reply = [&](char* text, std::size_t size) {
    return uninterrupted_syscall(SYS_read, socket, text, size);
  };
  if (connect_to_server(socket, name) &&
      syscall(SYS_sendto, socket, &request, sizeof request, MSG_NOSIGNAL, nullptr, 0) > 0 &&
      reply.fill(read_reply))
    return static_cast<int>(socket);
  syscall(SYS_close, socket);
  return -1;
}

bool locate_fresh_tree(abi::SysfsRefresh refresh, PathBuffer& location) {
  const int socket = ask_sysfs_server({.kind = abi::SysfsRequest::Kind::kTree, .refresh = refresh}, location);
  if (socket >= 0) syscall(SYS_close, socket);
  return socket >= 0;
}

bool locate_descriptor(int descriptor, PathBuffer& path) {
  if (descriptor == AT_FDCWD) {
    // The kernel counts the final null.
    return path.fill([](char* text, std::size_t size) { return syscall(SYS_getcwd, text, size) - 1; });
  }
  constexpr std::string_view kDescriptors = "/proc/self/fd/";
  std::array<char, 32> link{};
  std::to_chars(&link.at(kDescriptors.copy(link.data(), link.size())), &link.back(), descriptor);
  return path.fill([&](char* text, std::size_t size) {
    return syscall(SYS_readlinkat, AT_FDCWD, link.data(), text, size);
  });
}

std::string_view path_within_tree(std::string_view real_path) {
  const std::size_t name = real_path.rfind(abi::kTreeNamePrefix);
  const std::size_t end = name == std::string_view::npos ? name : real_path.find('/', name + 1);
  return end == std::string_view::npos ? std::string_view{} : real_path.substr(end);
}

}  // namespace rocemu::client::interpose
