// Takes the place of xdp_link.cpp in a build that has no clang or no libbpf, and in the archive.
#include <stdexcept>

#include "dpdk_port/xdp_link.hpp"

namespace rocemu::dpdk {

std::unique_ptr<netdev::Link> open_xdp_link(const Eal& /*eal*/, const netdev::LinkState& /*state*/) {
  throw std::runtime_error{
      "this build has no --driver af_xdp: use the Debian package, or build with clang and libbpf installed"};
}

}  // namespace rocemu::dpdk
