#include "dpdk_port/shared_interface.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <bit>
#include <future>
#include <stdexcept>

namespace rocemu::dpdk {
namespace {

void ignore_changes_to_interfaces() {
  static_assert(std::endian::native == std::endian::little, "the filter reads the low half of an argument");
  // A jump counts the rules that it skips. The error number is zero, which is success.
  std::array<sock_filter, 12> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
                                     BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SIOCSIFFLAGS, 6, 0),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SIOCSIFHWADDR, 5, 6),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsockopt, 0, 5),
                                     BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SOL_PACKET, 0, 3),
                                     BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_FANOUT, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  os::checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
              "cannot keep DPDK from changing the interface");
}

}  // namespace

// This avoids /proc/self/fd, which a program with file capabilities may not list.
std::set<int> SocketFinder::open_sockets() const {
  // A new descriptor gets the lowest free number, and the daemon has few as yet.
  constexpr int kLooked = 4096;
  std::set<int> found;
  for (int descriptor = 0; descriptor < kLooked; ++descriptor) {
    int family = 0;
    socklen_t size = sizeof family;
    if (getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == family_)
      found.insert(descriptor);
  }
  return found;
}

os::UniqueFd SocketFinder::copy_new_socket() const {
  std::set<int> added = open_sockets();
  std::erase_if(added, [&](int descriptor) { return before_.contains(descriptor); });
  if (added.size() != 1) throw std::runtime_error{"cannot find the socket of DPDK's driver"};
  return os::UniqueFd{os::checked(fcntl(*added.begin(), F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor")};
}

void without_changing_interfaces(const std::function<void()>& start) {
  std::async(std::launch::async, [&] {
    ignore_changes_to_interfaces();
    start();
  }).get();
}

std::uint16_t add_packet_device(const Eal& eal, const std::string& specification) {
  std::uint16_t port_id = 0;
  without_changing_interfaces([&] { port_id = eal.add_virtual_device(specification); });
  return port_id;
}

}  // namespace rocemu::dpdk
