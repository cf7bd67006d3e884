#include "emulator/daemon/netdev/netlink.hpp"

#include <fmt/format.h>
#include <linux/if_arp.h>
#include <netlink/msg.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/neighbour.h>
#include <netlink/route/route.h>

#include <new>
#include <stdexcept>
#include <utility>

namespace rocemu::netdev {
namespace {

template <typename Object, auto Free>
using Held = std::unique_ptr<Object, decltype([](Object* object) { Free(object); })>;

using OnMessage = std::function<void(nlmsghdr&)>;

NetlinkSocket open_route_socket() {
  NetlinkSocket socket{nl_socket_alloc()};
  const int error = socket ? nl_connect(socket.get(), NETLINK_ROUTE) : -NLE_NOMEM;
  if (error < 0)
    throw std::runtime_error{fmt::format("cannot open a netlink socket: {}", nl_geterror(error))};
  nl_socket_disable_auto_ack(socket.get());
  nl_socket_disable_seq_check(socket.get());
  return socket;
}

/// Receives one answer, with all its parts. Returns zero or libnl's error.
int receive(nl_sock* socket, OnMessage on_message) {
  const auto forward = [](nl_msg* message, void* handler) -> int {
    (*static_cast<OnMessage*>(handler))(*nlmsg_hdr(message));
    return NL_OK;
  };
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, forward, &on_message);
  return nl_recvmsgs_default(socket);
}

template <typename Header>
struct Question {
  Question(int type, int flags, Header header) : message{nlmsg_alloc_simple(type, flags)} {
    if (!message || nlmsg_append(message.get(), &header, sizeof header, NLMSG_ALIGNTO) < 0)
      throw std::bad_alloc{};
  }

  Question& with(int attribute, Bytes value) {
    nla_put(message.get(), attribute, static_cast<int>(value.size()), value.data());
    return *this;
  }

  /// An error, such as "no route", is no answer.
  void ask(const NetlinkSocket& socket, const OnMessage& on_answer) const {
    if (nl_send_auto(socket.get(), message.get()) >= 0) receive(socket.get(), on_answer);
  }

  Held<nl_msg, nlmsg_free> message;
};

Bytes bytes_of(const nl_addr* address) {
  if (address == nullptr) return {};
  return {static_cast<const std::byte*>(nl_addr_get_binary_addr(address)), nl_addr_get_len(address)};
}

std::optional<wire::IpAddress> to_ip(Bytes bytes) {
  if (bytes.size() != wire::IpAddress::kV4Size && bytes.size() != wire::IpAddress::kSize) return std::nullopt;
  return wire::IpAddress::from_bytes(bytes);
}

std::uint8_t family_of(const wire::IpAddress& address) { return address.is_v4() ? AF_INET : AF_INET6; }

std::optional<Neighbour> parse_neighbour(nlmsghdr& message, int interface_index) {
  rtnl_neigh* parsed = nullptr;
  if (message.nlmsg_type != RTM_NEWNEIGH || rtnl_neigh_parse(&message, &parsed) < 0) return std::nullopt;
  const Held<rtnl_neigh, rtnl_neigh_put> neighbour{parsed};
  const std::optional<wire::IpAddress> address = to_ip(bytes_of(rtnl_neigh_get_dst(parsed)));
  const Bytes mac = bytes_of(rtnl_neigh_get_lladdr(parsed));
  if (rtnl_neigh_get_ifindex(parsed) != interface_index || !address || mac.size() != wire::MacAddress::kSize)
    return std::nullopt;
  return Neighbour{
      .address = *address,
      .mac = wire::MacAddress::from_bytes(mac),
      .is_confirmed = (rtnl_neigh_get_state(parsed) & (NUD_REACHABLE | NUD_PERMANENT | NUD_NOARP)) != 0};
}

/// Returns the first of the route's next hops that leaves through the interface.
std::optional<wire::IpAddress> parse_next_hop(nlmsghdr& message, int interface_index,
                                              const wire::IpAddress& destination) {
  rtnl_route* parsed = nullptr;
  if (rtnl_route_parse(&message, &parsed) < 0) return std::nullopt;
  const Held<rtnl_route, rtnl_route_put> route{parsed};
  if (rtnl_route_get_type(parsed) != RTN_UNICAST) return std::nullopt;
  for (int index = 0; index < rtnl_route_get_nnexthops(parsed); ++index) {
    rtnl_nexthop* hop = rtnl_route_nexthop_n(parsed, index);
    if (rtnl_route_nh_get_ifindex(hop) != interface_index) continue;
    nl_addr* const router = rtnl_route_nh_get_gateway(hop);
    return to_ip(bytes_of(router != nullptr ? router : rtnl_route_nh_get_via(hop))).value_or(destination);
  }
  return std::nullopt;
}

// With the interface alone, the kernel would assume that any IPv4 address is on the link. So it is asked
// for the entry of its table that matches. The source and the interface may be zero.
void ask_for_route(const NetlinkSocket& socket, const wire::IpAddress& destination,
                   const wire::IpAddress& source, int interface_index, const OnMessage& on_answer) {
  const auto bits = static_cast<std::uint8_t>(8 * destination.bytes().size());
  const bool has_source = source != wire::IpAddress{};
  Question question{RTM_GETROUTE, 0,
                    rtmsg{.rtm_family = family_of(destination),
                          .rtm_dst_len = bits,
                          .rtm_src_len = has_source ? bits : std::uint8_t{0},
                          .rtm_flags = RTM_F_FIB_MATCH}};
  if (has_source) question.with(RTA_SRC, source.bytes());
  question.with(RTA_DST, destination.bytes())
      .with(RTA_OIF, std::as_bytes(std::span{&interface_index, 1}))
      .ask(socket, on_answer);
}

/// Deleting any route may uncover one through this interface, so every route change counts.
bool may_concern(nlmsghdr& message, int interface_index) {
  switch (message.nlmsg_type) {
    case RTM_NEWLINK:
    case RTM_DELLINK:
      return static_cast<const ifinfomsg*>(nlmsg_data(&message))->ifi_index == interface_index;
    case RTM_NEWADDR:
    case RTM_DELADDR:
      return std::cmp_equal(static_cast<const ifaddrmsg*>(nlmsg_data(&message))->ifa_index, interface_index);
    case RTM_NEWROUTE:
    case RTM_DELROUTE:
    case RTM_NEWRULE:
    case RTM_DELRULE: return true;
    default: return false;
  }
}

}  // namespace

void FreeSocket::operator()(nl_sock* socket) const { nl_socket_free(socket); }

NetlinkQueries::NetlinkQueries(int interface_index) : index_{interface_index}, socket_{open_route_socket()} {}

std::optional<netdev::LinkState> NetlinkQueries::link() const {
  std::optional<netdev::LinkState> state;
  Question{RTM_GETLINK, 0, ifinfomsg{.ifi_index = index_}}.ask(socket_, [&](nlmsghdr& answer) {
    const auto& link = *static_cast<const ifinfomsg*>(nlmsg_data(&answer));
    const nlattr* mac = nlmsg_find_attr(&answer, sizeof link, IFLA_ADDRESS);
    const nlattr* mtu = nlmsg_find_attr(&answer, sizeof link, IFLA_MTU);
    const nlattr* name = nlmsg_find_attr(&answer, sizeof link, IFLA_IFNAME);
    if (link.ifi_type != ARPHRD_ETHER || mac == nullptr || mtu == nullptr || name == nullptr) return;
    constexpr unsigned kUsable = IFF_UP | IFF_RUNNING;
    state = {.mac = wire::MacAddress::from_bytes(
                 {static_cast<const std::byte*>(nla_data(mac)), wire::MacAddress::kSize}),
             .mtu = nla_get_u32(mtu),
             .is_up = (link.ifi_flags & kUsable) == kUsable,
             .interface = nla_get_string(name)};
  });
  return state;
}

std::vector<wire::IpAddress> NetlinkQueries::addresses() const {
  std::vector<wire::IpAddress> found;
  Question{RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}}.ask(socket_, [&](nlmsghdr& answer) {
    const auto& entry = *static_cast<const ifaddrmsg*>(nlmsg_data(&answer));
    if (std::cmp_not_equal(entry.ifa_index, index_) || (entry.ifa_flags & IFA_F_TENTATIVE) != 0) return;
    // On a point-to-point link, IFA_ADDRESS is the peer's address.
    const nlattr* value = nlmsg_find_attr(&answer, sizeof entry, IFA_LOCAL);
    if (value == nullptr) value = nlmsg_find_attr(&answer, sizeof entry, IFA_ADDRESS);
    if (value == nullptr) return;
    const Bytes bytes{static_cast<const std::byte*>(nla_data(value)),
                      static_cast<std::size_t>(nla_len(value))};
    if (const std::optional<wire::IpAddress> address = to_ip(bytes)) found.push_back(*address);
  });
  return found;
}

std::optional<wire::IpAddress> NetlinkQueries::next_hop(const wire::IpAddress& destination,
                                                        const wire::IpAddress& source) const {
  bool has_route = false;
  std::optional<wire::IpAddress> hop;
  const auto on_answer = [&](nlmsghdr& answer) {
    has_route = true;
    hop = parse_next_hop(answer, index_, destination);
  };
  ask_for_route(socket_, destination, source, index_, on_answer);
  // Given a source, IPv6 takes the interface only as a hint, and may answer with a route through another.
  if (has_route && !hop && !source.is_v4()) ask_for_route(socket_, destination, {}, index_, on_answer);
  return hop;
}

bool NetlinkQueries::has_best_route_to(const wire::IpAddress& destination) const {
  bool has_it = false;
  ask_for_route(socket_, destination, {}, 0,
                [&](nlmsghdr& answer) { has_it = parse_next_hop(answer, index_, destination).has_value(); });
  return has_it;
}

std::optional<Neighbour> NetlinkQueries::neighbour(const wire::IpAddress& address) const {
  std::optional<Neighbour> found;
  Question{RTM_GETNEIGH, 0, ndmsg{.ndm_family = family_of(address), .ndm_ifindex = index_}}
      .with(NDA_DST, address.bytes())
      .ask(socket_, [&](nlmsghdr& answer) { found = parse_neighbour(answer, index_); });
  return found;
}

NetlinkMonitor::NetlinkMonitor(int interface_index) : index_{interface_index}, socket_{open_route_socket()} {
  nl_socket_set_nonblocking(socket_.get());
  for (const int group : {RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR,
                          RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_RULE}) {
    nl_socket_add_membership(socket_.get(), group);
  }
}

int NetlinkMonitor::descriptor() const { return nl_socket_get_fd(socket_.get()); }

bool NetlinkMonitor::read(const std::function<void(const Neighbour&)>& on_neighbour) {
  constexpr int kMostMessages = 64;
  bool has_changed = false;
  const auto on_message = [&](nlmsghdr& message) {
    has_changed |= may_concern(message, index_);
    if (const std::optional<Neighbour> neighbour = parse_neighbour(message, index_)) on_neighbour(*neighbour);
  };
  for (int count = 0; count < kMostMessages; ++count) {
    const int error = receive(socket_.get(), on_message);
    if (error == -NLE_AGAIN) break;
    has_changed |= error < 0;  // Notifications have been lost.
  }
  return has_changed;
}

}  // namespace rocemu::netdev
