#include "emulator/daemon/netdev/route_socket.hpp"

#include <linux/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/bridge.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/route.h>

#include <array>
#include <new>

namespace rocemu::netdev {
namespace {

/// Takes what libnl has allocated.
template <typename Object>
std::unique_ptr<Object, void (*)(Object*)> owning(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc{};
  return {object, release};
}

/// libnl has error numbers of its own. Callers only tell a lack of rights or of support from the rest.
void check_change(int result, const std::string& what) {
  if (result >= 0) return;
  const bool is_unsupported =
      result == -NLE_OPNOTSUPP || result == -NLE_AF_NOSUPPORT || result == -NLE_NOACCESS;
  errno = is_unsupported ? EOPNOTSUPP : EINVAL;
  if (result == -NLE_PERM) errno = EPERM;
  if (result == -NLE_EXIST) errno = EEXIST;
  os::throw_errno("cannot " + what);
}

auto netlink_address_of(Bytes bytes, unsigned length) {
  const int family = bytes.size() == wire::IpAddress::kV4Size ? AF_INET : AF_INET6;
  auto address = owning(nl_addr_build(family, bytes.data(), bytes.size()), nl_addr_put);
  nl_addr_set_prefixlen(address.get(), static_cast<int>(length));
  return address;
}

}  // namespace

os::UniqueFd RouteSocket::open_here() {
  os::UniqueFd opened{os::checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
                                  "cannot open a netlink socket")};
  const sockaddr_nl any_port{.nl_family = AF_NETLINK};
  os::checked(bind(opened.get(), reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port),
              "cannot bind a netlink socket");
  return opened;
}

RouteSocket::RouteSocket(os::UniqueFd socket) : socket_{nl_socket_alloc()} {
  if (!socket_) throw std::bad_alloc{};
  check_change(nl_socket_set_fd(socket_.get(), NETLINK_ROUTE, socket.get()), "use a netlink socket");
  socket.release();
}

std::optional<int> RouteSocket::index_of(const std::string& interface) const {
  rtnl_link* link = nullptr;
  if (interface.empty() || rtnl_link_get_kernel(socket_.get(), 0, interface.c_str(), &link) < 0)
    return std::nullopt;
  return rtnl_link_get_ifindex(owning(link, rtnl_link_put).get());
}

std::vector<wire::IpAddress> RouteSocket::addresses_of(int interface) const {
  nl_cache* filled = nullptr;
  check_change(rtnl_addr_alloc_cache(socket_.get(), &filled), "list the addresses");
  const auto cache = owning(filled, nl_cache_free);
  std::vector<wire::IpAddress> addresses;
  for (nl_object* entry = nl_cache_get_first(filled); entry != nullptr; entry = nl_cache_get_next(entry)) {
    auto* const address = reinterpret_cast<rtnl_addr*>(entry);
    const int family = rtnl_addr_get_family(address);
    if (rtnl_addr_get_ifindex(address) != interface || (family != AF_INET && family != AF_INET6)) continue;
    const nl_addr* local = rtnl_addr_get_local(address);
    addresses.push_back(wire::IpAddress::from_bytes(
        {static_cast<const std::byte*>(nl_addr_get_binary_addr(local)), nl_addr_get_len(local)}));
  }
  return addresses;
}

void RouteSocket::add_bridge(const std::string& name) const {
  check_change(rtnl_link_bridge_add(socket_.get(), name.c_str()), "make a bridge");
  set_up(name, true);
}

void RouteSocket::add_cable(const std::string& bridge, const std::string& end,
                            const std::string& own_end) const {
  // Large enough for an RDMA MTU of 4096, which some programs check against the interface.
  constexpr unsigned kJumboMtu = 9000;
  const auto link = owning(rtnl_link_veth_alloc(), rtnl_link_put);
  const auto peer = owning(rtnl_link_veth_get_peer(link.get()), rtnl_link_put);
  rtnl_link_set_name(link.get(), end.c_str());
  rtnl_link_set_master(link.get(), index_of(bridge).value_or(0));
  rtnl_link_set_name(peer.get(), own_end.c_str());
  rtnl_link_set_ns_pid(peer.get(), getpid());
  for (rtnl_link* each : {link.get(), peer.get()}) rtnl_link_set_mtu(each, kJumboMtu);
  check_change(rtnl_link_add(socket_.get(), link.get(), NLM_F_CREATE | NLM_F_EXCL), "make a veth pair");
  set_up(end, true);
  RouteSocket{}.set_up(own_end, true);
}

void RouteSocket::set_up(const std::string& interface, bool is_up) const {
  const auto link = owning(rtnl_link_alloc(), rtnl_link_put);
  rtnl_link_set_name(link.get(), interface.c_str());
  (is_up ? rtnl_link_set_flags : rtnl_link_unset_flags)(link.get(), IFF_UP);
  check_change(rtnl_link_add(socket_.get(), link.get(), 0), "change the state of " + interface);
}

void RouteSocket::add_address(const std::string& interface, const wire::IpPrefix& prefix) const {
  const auto address = owning(rtnl_addr_alloc(), rtnl_addr_put);
  rtnl_addr_set_ifindex(address.get(), index_of(interface).value_or(0));
  rtnl_addr_set_local(address.get(), netlink_address_of(prefix.address.bytes(), prefix.length).get());
  // Duplicate address detection would keep an IPv6 address unusable for a second.
  if (!prefix.address.is_v4()) rtnl_addr_set_flags(address.get(), IFA_F_NODAD);
  check_change(rtnl_addr_add(socket_.get(), address.get(), 0), "add the address " + describe(prefix.address));
}

void RouteSocket::add_route(const std::string& interface, const wire::IpPrefix& subnet) const {
  std::vector<std::byte> network{subnet.address.bytes().begin(), subnet.address.bytes().end()};
  for (std::size_t bit = subnet.length; bit < 8 * network.size(); ++bit)
    network[bit / 8] &= ~(std::byte{0x80} >> (bit % 8));

  const auto route = owning(rtnl_route_alloc(), rtnl_route_put);
  rtnl_route_set_dst(route.get(), netlink_address_of(network, subnet.length).get());
  auto hop = owning(rtnl_route_nh_alloc(), rtnl_route_nh_free);
  rtnl_route_nh_set_ifindex(hop.get(), index_of(interface).value_or(0));
  rtnl_route_add_nexthop(route.get(), hop.release());
  const int result = rtnl_route_add(socket_.get(), route.get(), NLM_F_EXCL);
  if (result != -NLE_EXIST) check_change(result, "add a route to " + describe(subnet.address));
}

}  // namespace rocemu::netdev
