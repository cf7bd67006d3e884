// Adds the devices' addresses to getifaddrs(). libfabric finds its devices by binding to each address in
// that list, and passes over those that are marked as loopback.
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <bit>
#include <cstring>
#include <exception>
#include <memory>

#include "emulator/client/common/daemon_socket.hpp"
#include "emulator/client/common/hook.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/placement.hpp"

namespace rocemu::client::interpose {
namespace {

/// A program that has no use for RDMA must not hang because the daemon is stopped.
constexpr timeval kDaemonTimeout{.tv_sec = 2};

/// A host mask implies no route. An entry that points at one of these masks is also known to be ours.
constinit sockaddr_in host_mask_v4{.sin_family = AF_INET, .sin_addr = {~0U}};
constinit sockaddr_in6 host_mask_v6{.sin6_family = AF_INET6,
                                    .sin6_addr = {{.__u6_addr32 = {~0U, ~0U, ~0U, ~0U}}}};

struct AddedInterface : ifaddrs {
  AddedInterface(const abi::PortIdentity& port, const abi::Gid& gid) : ifaddrs{} {
    // The kernel takes this for an alias of lo, so asking it for the index or the MTU works.
    (std::string{"lo:"} + port.device_name.data()).copy(name.data(), name.size() - 1);
    ifa_name = name.data();
    // IFF_UP is enough for libfabric's verbs provider. Its TCP providers also want IFF_RUNNING, and with that
    // flag they would prefer these addresses to 127.0.0.1 and to an interface of unknown speed.
    ifa_flags = IFF_UP;

    std::memcpy(&v6.sin6_addr, gid.data(), gid.size());
    v4.sin_addr.s_addr = v6.sin6_addr.s6_addr32[3];
    const bool is_v4 = IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr);
    ifa_addr = is_v4 ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
    ifa_netmask =
        is_v4 ? reinterpret_cast<sockaddr*>(&host_mask_v4) : reinterpret_cast<sockaddr*>(&host_mask_v6);
  }
  AddedInterface(const AddedInterface&) = delete;
  AddedInterface& operator=(const AddedInterface&) = delete;

  bool is_given_by(const ifaddrs& other) const {
    if (other.ifa_addr == nullptr || other.ifa_addr->sa_family != ifa_addr->sa_family) return false;
    if ((other.ifa_flags & IFF_LOOPBACK) != 0) return false;
    return ifa_addr->sa_family == AF_INET
               ? reinterpret_cast<const sockaddr_in*>(other.ifa_addr)->sin_addr.s_addr == v4.sin_addr.s_addr
               : IN6_ARE_ADDR_EQUAL(&reinterpret_cast<const sockaddr_in6*>(other.ifa_addr)->sin6_addr,
                                    &v6.sin6_addr);
  }

  std::array<char, IFNAMSIZ> name{};
  sockaddr_in v4{.sin_family = AF_INET};
  sockaddr_in6 v6{.sin6_family = AF_INET6};
};

bool is_added(const ifaddrs& entry) {
  const void* mask = entry.ifa_netmask;
  return mask == &host_mask_v4 || mask == &host_mask_v6;
}

/// The entry goes at the end, so that a program that takes the first address still gets a real one.
void append_unless_listed(ifaddrs** link, std::unique_ptr<AddedInterface> entry) {
  for (; *link != nullptr; link = &(*link)->ifa_next) {
    if (entry->is_given_by(**link)) return;
  }
  *link = entry.release();
}

/// A link-local address would need a real interface, and loopback is listed already.
bool has_use_in_list(const abi::Gid& gid) {
  const auto address = std::bit_cast<in6_addr>(gid);
  const bool is_v4_loopback =
      IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr32[3] == htonl(INADDR_LOOPBACK);
  return gid != abi::Gid{} && !IN6_IS_ADDR_LINKLOCAL(&address) && !IN6_IS_ADDR_LOOPBACK(&address) &&
         !is_v4_loopback;
}

void add_devices(ifaddrs** list) {
  const ErrnoGuard errno_guard;
  const NoCancellation no_cancellation;
  try {
    os::ControlClient daemon{daemon_socket()};
    setsockopt(daemon.socket().get(), SOL_SOCKET, SO_RCVTIMEO, &kDaemonTimeout, sizeof kDaemonTimeout);
    const abi::ListPorts::Reply reply = daemon.call(abi::ListPorts{os::own_view()});
    for (std::size_t index = 0; index < reply.count; ++index) {
      const abi::PortIdentity& port = reply.ports.at(index);
      if (port.is_in_cluster != 0) continue;
      for (std::size_t slot = 0; slot < port.gid_count; ++slot) {
        const abi::Gid& gid = port.gids.at(slot);
        if (has_use_in_list(gid)) append_unless_listed(list, std::make_unique<AddedInterface>(port, gid));
      }
    }
  } catch (const std::exception&) {
    return;  // With no daemon there are no devices, and the list is right as it is.
  }
}

}  // namespace

ROCEMU_HOOK(int, getifaddrs, (ifaddrs * *list)) {
  const int result = ROCEMU_NEXT(getifaddrs)(list);
  if (result == 0) add_devices(list);
  return result;
}

ROCEMU_HOOK(void, freeifaddrs, (ifaddrs * list)) {
  for (ifaddrs** link = &list; *link != nullptr;) {
    if (is_added(**link)) {
      delete static_cast<AddedInterface*>(std::exchange(*link, (*link)->ifa_next));
    } else {
      link = &(*link)->ifa_next;
    }
  }
  ROCEMU_NEXT(freeifaddrs)(list);
}

}  // namespace rocemu::client::interpose
