// These are raw system calls, so that none is a cancellation point or reaches another library's hooks.
#include "emulator/client/interpose/sysfs_tree.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>

namespace rocemu::client::interpose {
namespace {

template <typename... Arguments>
long uninterrupted_syscall(long number, Arguments... arguments) {
  long result = syscall(number, arguments...);
  while (result < 0 && errno == EINTR) result = syscall(number, arguments...);
  return result;
}

bool connect_to_server(long socket, std::string_view name, abi::SysfsRefresh refresh) {
  const std::string_view suffix = refresh == abi::SysfsRefresh::kContents ? abi::kContentsSuffix : "";
  const std::size_t length = name.size() + suffix.size();
  sockaddr_un address{.sun_family = AF_UNIX};
  if (!name.starts_with('@') || length > sizeof address.sun_path) return false;
  name.copy(&address.sun_path[1], name.size() - 1, 1);
  suffix.copy(&address.sun_path[name.size()], suffix.size());
  if (uninterrupted_syscall(SYS_connect, socket, &address, offsetof(sockaddr_un, sun_path) + length) < 0)
    return false;

  // Anyone can take an abstract name once it is free.
  ucred owner{};
  socklen_t size = sizeof owner;
  return syscall(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &owner, &size) == 0 &&
         (owner.uid == 0 || owner.uid == syscall(SYS_geteuid));
}

}  // namespace

bool locate_fresh_tree(abi::SysfsRefresh refresh, PathBuffer& location) {
  const char* name = secure_getenv(abi::kTreeSocketVariable);
  if (name == nullptr) return false;
  const long socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (socket < 0) return false;
  const bool is_answered =
      connect_to_server(socket, name, refresh) && location.fill([&](char* text, std::size_t size) {
        return uninterrupted_syscall(SYS_read, socket, text, size);
      });
  syscall(SYS_close, socket);
  return is_answered;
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
