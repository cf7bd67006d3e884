#include "emulator/daemon/netdev/own_stack.hpp"

namespace rocemu::netdev {
namespace {

using wire::Icmp;
using wire::IpAddress;
using wire::kAllNodes;

constexpr std::uint8_t kPingHopLimit = 64;

}  // namespace

void OwnStack::follow(const LinkState& link) {
  const bool is_new_on_the_wire = link.is_up && (!link_.is_up || link.mac != link_.mac);
  link_ = link;
  prefixes_ = settings_.addresses;
  const auto is_v6 = [](const wire::IpPrefix& prefix) { return !prefix.address.is_v4(); };
  if (std::ranges::any_of(prefixes_, is_v6))
    prefixes_.push_back({IpAddress::from_halves(0xFE80'0000'0000'0000, link.mac.eui64()), 64});
  if (!is_new_on_the_wire) return;
  for (const wire::IpPrefix& prefix : prefixes_) announce(prefix.address);
}

// Peers may remember the MAC address of an earlier daemon.
void OwnStack::announce(const IpAddress& address) {
  if (address.is_v4()) {
    listener_->send(build_frame(wire::Arp{route_between(address, address, wire::kBroadcastMac), true}));
  } else {
    listener_->send(build_frame(route_between(address, kAllNodes, kAllNodes.group_mac()),
                                Icmp::kNeighbourAdvertisement, {.target = address}));
  }
}

std::vector<IpAddress> OwnStack::addresses() {
  std::vector<IpAddress> all;
  all.reserve(prefixes_.size());
  for (const wire::IpPrefix& prefix : prefixes_) all.push_back(prefix.address);
  return all;
}

std::optional<IpAddress> OwnStack::next_hop(const IpAddress& destination, const IpAddress& /*source*/) {
  const auto holds_it = [&](const wire::IpPrefix& prefix) { return prefix.contains(destination); };
  if (std::ranges::any_of(prefixes_, holds_it)) return destination;
  const auto gateway = std::ranges::find(settings_.gateways, destination.is_v4(), &IpAddress::is_v4);
  return gateway != settings_.gateways.end() ? std::optional{*gateway} : std::nullopt;
}

void OwnStack::solicit(const IpAddress& neighbour, const IpAddress& /*source*/) {
  const auto own =
      std::ranges::find_if(prefixes_, [&](const auto& prefix) { return prefix.contains(neighbour); });
  if (own == prefixes_.end()) return;
  if (neighbour.is_v4()) {
    listener_->send(
        build_frame(wire::Arp{route_between(own->address, neighbour, wire::kBroadcastMac), true}));
  } else {
    const IpAddress group = solicited_node_group(neighbour);
    listener_->send(build_frame(route_between(own->address, group, group.group_mac()),
                                Icmp::kNeighbourSolicitation, {.target = neighbour}));
  }
}

bool OwnStack::consume(Bytes frame) {
  if (const std::optional<wire::Arp> arp = wire::parse_arp(frame)) {
    if (is_for_this_link(arp->route)) handle(*arp);
    return true;
  }
  const std::optional<Icmp> icmp = wire::parse_icmp(frame);
  if (!icmp || !is_for_this_link(icmp->route)) return false;
  const std::optional<wire::NeighbourMessage> message = parse_neighbour_message(*icmp);
  if (message) handle(*icmp, *message);
  return message || answer_ping(*icmp);
}

void OwnStack::handle(const wire::Arp& arp) {
  const wire::Route& route = arp.route;
  listener_->on_neighbour(route.source, route.source_mac);
  if (arp.is_request && has(route.destination))
    listener_->send(
        build_frame(wire::Arp{route_between(route.destination, route.source, route.source_mac), false}));
}

void OwnStack::handle(const Icmp& icmp, const wire::NeighbourMessage& message) {
  const wire::MacAddress mac = message.mac.value_or(icmp.route.source_mac);
  if (icmp.type == Icmp::kNeighbourAdvertisement) return listener_->on_neighbour(message.target, mac);
  if (!has(message.target)) return;
  // A sender without an address is doing duplicate address detection, and must not take ours.
  if (icmp.route.source == IpAddress{}) return announce(message.target);
  listener_->on_neighbour(icmp.route.source, mac);
  listener_->send(build_frame(route_between(message.target, icmp.route.source, mac),
                              Icmp::kNeighbourAdvertisement,
                              {.target = message.target, .is_solicited = true}));
}

bool OwnStack::answer_ping(const Icmp& request) {
  const wire::Route& route = request.route;
  const bool is_v4 = route.source.is_v4();
  if (request.type != (is_v4 ? Icmp::kEchoRequestV4 : Icmp::kEchoRequestV6)) return false;
  if (!has(route.destination) || route.source.is_multicast()) return false;
  listener_->send(build_frame(Icmp{.route = route_between(route.destination, route.source, route.source_mac),
                                   .type = is_v4 ? Icmp::kEchoReplyV4 : Icmp::kEchoReplyV6,
                                   .body = request.body}));
  return true;
}

bool OwnStack::has(const IpAddress& address) const {
  return std::ranges::find(prefixes_, address, &wire::IpPrefix::address) != prefixes_.end();
}

bool OwnStack::is_for_this_link(const wire::Route& route) const {
  return vlan_id(route.vlan) == vlan_id(settings_.vlan) && !route.source_mac.is_multicast() &&
         (route.destination_mac == link_.mac || route.destination_mac.is_multicast());
}

wire::Route OwnStack::route_between(const IpAddress& source, const IpAddress& destination,
                                    const wire::MacAddress& mac) const {
  return {.source_mac = link_.mac,
          .destination_mac = mac,
          .vlan = settings_.vlan,
          .source = source,
          .destination = destination,
          .hop_limit = kPingHopLimit};
}

}  // namespace rocemu::netdev
