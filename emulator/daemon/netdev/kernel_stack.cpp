#include "emulator/daemon/netdev/kernel_stack.hpp"

#include <fmt/format.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/udp.h>

#include <cstring>
#include <stdexcept>

#include "wire/host_frames.hpp"

namespace rocemu::netdev {
namespace {

template <typename Value>
int set_option(const os::UniqueFd& socket, int level, int name, const Value& value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value);
}

int family_for(const wire::IpAddress& address) { return address.is_v4() ? AF_INET : AF_INET6; }

sockaddr_storage to_socket_address(int family, const wire::IpAddress& address, std::uint16_t port,
                                   int interface) {
  const auto full = std::bit_cast<in6_addr>(address.gid);
  const sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {full.s6_addr32[3]}};
  const sockaddr_in6 v6{.sin6_family = AF_INET6,
                        .sin6_port = htons(port),
                        .sin6_addr = full,
                        .sin6_scope_id = static_cast<std::uint32_t>(interface)};
  sockaddr_storage storage{};
  if (family == AF_INET) std::memcpy(&storage, &v4, sizeof v4);
  if (family == AF_INET6) std::memcpy(&storage, &v6, sizeof v6);
  return storage;
}

template <typename Value>
void put_control(msghdr& message, int level, int type, const Value& value) {
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
  std::memcpy(CMSG_DATA(header), &value, sizeof value);
  message.msg_controllen = CMSG_SPACE(sizeof value);
}

/// The source selects the routing table, which may be the only one that knows the neighbour's subnet.
void send_from(const os::UniqueFd& socket, const wire::IpAddress& source, sockaddr_storage target,
               MutableBytes payload) {
  const auto full = std::bit_cast<in6_addr>(source.gid);
  iovec data{payload.data(), payload.size()};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo))> control{};
  msghdr message{.msg_name = &target,
                 .msg_namelen = sizeof target,
                 .msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  if (target.ss_family == AF_INET) {
    put_control(message, IPPROTO_IP, IP_PKTINFO, in_pktinfo{.ipi_spec_dst = {full.s6_addr32[3]}});
  } else {
    put_control(message, IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{.ipi6_addr = full});
  }
  sendmsg(socket.get(), &message, MSG_DONTROUTE);
}

}  // namespace

KernelStack::KernelStack(KernelInterface& interface)
    : interface_{interface},
      roce_port_{occupy_roce_port(AF_INET), occupy_roce_port(AF_INET6)},
      icmp_{open_discarding_socket(AF_INET, SOCK_RAW, IPPROTO_ICMP),
            open_discarding_socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6)} {}

void KernelStack::attach(Listener& listener) {
  listener_ = &listener;
  interface_.set_listener(listener);
}

os::UniqueFd KernelStack::open_discarding_socket(int family, int type, int protocol) const {
  os::UniqueFd opened{socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol)};
  if (!opened && errno == EAFNOSUPPORT) return opened;
  if (!opened) os::throw_errno("cannot open a socket");
  sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  os::checked(set_option(opened, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &drop_all}),
              "cannot attach a filter");
  os::checked(set_option(opened, SOL_SOCKET, SO_BINDTOIFINDEX, interface_.index()),
              "cannot bind to the interface");
  return opened;
}

os::UniqueFd KernelStack::occupy_roce_port(int family) const {
  os::UniqueFd opened = open_discarding_socket(family, SOCK_DGRAM, IPPROTO_UDP);
  if (!opened) return opened;
  if (family == AF_INET6) {
    set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    set_option(opened, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  }
  const sockaddr_storage any = to_socket_address(family, {}, wire::kRoceUdpPort, 0);
  if (bind(opened.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0) return opened;
  if (errno != EADDRINUSE) os::throw_errno("cannot take RoCE's UDP port");
  throw std::runtime_error{
      fmt::format("UDP port {} is taken on {}, by another daemon or by soft-RoCE: stop that, or give this "
                  "one an --ip of its own",
                  wire::kRoceUdpPort, interface_.state().interface)};
}

// Asking the kernel to resolve an address takes CAP_NET_ADMIN, but sending to it does not. An echo reply is
// the packet that no host answers.
void KernelStack::solicit(const wire::IpAddress& neighbour, const wire::IpAddress& source) {
  const std::optional<Neighbour> known = interface_.queries().neighbour(neighbour);
  if (known) listener_->on_neighbour(neighbour, known->mac);
  if (known && known->is_confirmed) return;

  std::array<std::byte, 8> reply{
      std::byte{neighbour.is_v4() ? wire::Icmp::kEchoReplyV4 : wire::Icmp::kEchoReplyV6}};
  wire::Writer{MutableBytes{reply}.subspan(2)}.write<2>(wire::internet_checksum(reply));
  // An IPv4 route can lead through an IPv6 router.
  send_from(icmp_.like(neighbour), source.is_v4() == neighbour.is_v4() ? source : wire::IpAddress{},
            to_socket_address(family_for(neighbour), neighbour, 0, interface_.index()), reply);
}

// When a socket joins a group, the kernel opens the interface's filter, and tells the switches with IGMP or
// MLD.
void KernelStack::set_membership(const wire::IpAddress& group, bool is_member) {
  if (!is_member) {
    groups_.erase(group);
    return;
  }
  os::UniqueFd member = open_discarding_socket(family_for(group), SOCK_DGRAM, IPPROTO_UDP);
  const group_req request{.gr_interface = static_cast<std::uint32_t>(interface_.index()),
                          .gr_group = to_socket_address(family_for(group), group, 0, 0)};
  os::checked(set_option(member, group.is_v4() ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, request),
              "cannot join the group");
  groups_[group] = std::move(member);
}

}  // namespace rocemu::netdev
