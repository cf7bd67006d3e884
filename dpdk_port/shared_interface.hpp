// Lets DPDK's af_packet and af_xdp drivers share a kernel interface without changing it.
#pragma once

#include <functional>
#include <set>

#include "dpdk_port/eal.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::dpdk {

/// The drivers hide their sockets. This class notes the open sockets of a family, and later finds the new
/// one.
class SocketFinder {
 public:
  explicit SocketFinder(int family) : family_{family}, before_{open_sockets()} {}

  std::size_t count_before() const { return before_.size(); }
  /// Throws unless there is exactly one new socket.
  os::UniqueFd copy_new_socket() const;

 private:
  std::set<int> open_sockets() const;

  int family_;
  std::set<int> before_;
};

/// As they start, the drivers set the interface's MAC address and flags, and fail if they have no right to.
/// af_packet also joins the fanout group `pid ^ ifindex`, which may be another daemon's: it then fails, or
/// shares that daemon's frames. This runs `start` on a thread where those calls succeed and do nothing.
void without_changing_interfaces(const std::function<void()>& start);

/// Makes an af_packet device in that way, and returns its port.
std::uint16_t add_packet_device(const Eal& eal, const std::string& specification);

}  // namespace rocemu::dpdk
