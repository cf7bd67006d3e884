#include "emulator/daemon/dma/process.hpp"

#include <sys/stat.h>
#include <sys/syscall.h>

#include <fstream>
#include <limits>
#include <sstream>

#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

/// SO_PEERPIDFD, which older headers lack.
constexpr int kPeerPidfd = 77;

os::UniqueFd open_process(pid_t pid) {
  return os::UniqueFd{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
}

std::uint64_t serial_of(const os::UniqueFd& pidfd) {
  struct stat status{};
  return pidfd && fstat(pidfd.get(), &status) == 0 ? status.st_ino : 0;
}

/// Zero if there is no such process.
pid_t parent_of(pid_t pid) {
  // The name comes before the state and the parent, and can hold anything.
  std::string status;
  std::getline(std::ifstream{"/proc/" + std::to_string(pid) + "/stat"}, status, '\0');
  std::istringstream fields{status.substr(status.rfind(')') + 1)};
  char state = 0;
  pid_t parent = 0;
  return fields >> state >> parent ? parent : 0;
}

}  // namespace

os::UniqueFd open_peer_process(const os::UniqueFd& socket) {
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (getsockopt(socket.get(), SOL_SOCKET, kPeerPidfd, &pidfd, &size) == 0) return os::UniqueFd{pidfd};
  return errno == ENOPROTOOPT ? open_process(os::peer_credentials(socket).pid) : os::UniqueFd{};
}

Process Process::peer_of(const os::UniqueFd& socket) {
  constexpr std::uint64_t kAlreadyGone = std::numeric_limits<std::uint64_t>::max();
  const pid_t pid = os::peer_credentials(socket).pid;
  const os::UniqueFd pidfd = open_peer_process(socket);
  const bool is_gone = !pidfd && (errno == ESRCH || errno == EINVAL);
  return {pid, is_gone ? kAlreadyGone : serial_of(pidfd)};
}

Ancestry ancestry_of(const Process& process) {
  constexpr std::size_t kLongest = 64;
  std::vector<Process> ancestry{process};
  for (pid_t pid = parent_of(process.pid); pid > 0 && ancestry.size() < kLongest; pid = parent_of(pid))
    ancestry.push_back({pid, serial_of(open_process(pid))});
  // This check comes last, to prove that the id belonged to the process all the while.
  if (!process.is_same_as({process.pid, serial_of(open_process(process.pid))})) ancestry.clear();
  return std::make_shared<std::vector<Process>>(std::move(ancestry));
}

}  // namespace rocemu::daemon
