#include "emulator/daemon/netdev/kernel_interface.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>
#include <sys/socket.h>

#include <stdexcept>

#include "emulator/os/log.hpp"

namespace rocemu::netdev {
namespace {

int index_of(const std::string& name) {
  const unsigned index = if_nametoindex(name.c_str());
  if (index != 0) return static_cast<int>(index);
  throw std::runtime_error{
      fmt::format("there is no interface '{}' here: `ip link` lists those that --iface can name", name)};
}

void check_right_to_use(const std::string& name) {
  // With protocol zero the socket receives nothing.
  if (os::UniqueFd{socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)}) return;
  if (errno != EPERM) os::throw_errno("cannot open a packet socket");
  throw std::runtime_error{fmt::format(
      "--iface {} needs CAP_NET_RAW: run as root, or give it to the program with `setcap cap_net_raw+ep`",
      name)};
}

}  // namespace

KernelInterface::KernelInterface(const std::string& name)
    : index_{index_of(name)},
      monitor_{index_},
      change_descriptor_{
          os::checked(fcntl(monitor_.descriptor(), F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor")},
      queries_{index_} {
  const std::optional<netdev::LinkState> link = queries_.link();
  if (!link) {
    throw std::runtime_error{fmt::format(
        "{} is no Ethernet interface: name one that is, or leave --iface out to use the built-in switch",
        name)};
  }
  state_ = *link;
  check_right_to_use(name);
}

void KernelInterface::read_changes() {
  const bool has_changed = monitor_.read([&](const Neighbour& neighbour) {
    if (listener_ != nullptr) listener_->on_neighbour(neighbour.address, neighbour.mac);
  });
  if (!has_changed || is_deleted_) return;
  if (const std::optional<netdev::LinkState> link = queries_.link()) {
    state_ = *link;
  } else {
    state_.is_up = false;
    is_deleted_ = true;
    os::log(os::LogLevel::kError, state_.interface + " is gone: restart the daemon once it is back");
  }
  if (listener_ != nullptr) listener_->on_change();
}

}  // namespace rocemu::netdev
