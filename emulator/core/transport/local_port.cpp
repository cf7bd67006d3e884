#include "emulator/core/transport/local_port.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/rates.hpp"
#include "wire/congestion.hpp"
#include "wire/format.hpp"
#include "wire/mad.hpp"

namespace rocemu::transport {
namespace {

void check_destination(const wire::IpAddress& source, const wire::IpAddress& destination) {
  if (destination == wire::IpAddress{}) {
    throw abi::ErrnoError{EINVAL, "grh.dgid is zero: RoCE needs the peer's GID"};
  }
  if (source.is_v4() != destination.is_v4()) {
    throw abi::ErrnoError{
        EINVAL, fmt::format("grh.sgid_index gives {} and grh.dgid is {}: the IP versions differ", source,
                            destination)};
  }
}

/// The priority is the low three bits of the service level, as on ConnectX.
std::optional<wire::VlanTag> with_priority(std::optional<wire::VlanTag> tag, unsigned service_level) {
  if (tag) tag->priority = service_level & 7U;
  return tag;
}

}  // namespace

void require_grh(const abi::AddressVector& vector) {
  if (vector.is_global == 0)
    throw abi::ErrnoError{
        EINVAL,
        "ah_attr.is_global is 0, but RoCE has no LIDs and needs a GID (for ibv_*_pingpong, add -g 0)"};
}

LocalPort& find_port(LocalPorts ports, std::uint32_t number, std::string_view field) {
  if (number < abi::kFirstPort || number > ports.size())
    throw abi::ErrnoError{EINVAL,
                          fmt::format("{} is {}, and {}", field, number,
                                      ports.size() == 1 ? "the only port is 1" : "the ports are 1 and 2")};
  return *ports[number - abi::kFirstPort];
}

void LocalPort::trace_packet(std::string_view verb, wire::Qpn qpn, const wire::Packet& packet) const {
  trace(abi::TraceKind::kPacket, qpn, [&] {
    return TraceText{describe(packet.opcode()),
                     fmt::format("{} {} > {} QP {} PSN {} payload={}{}{}", verb, packet.route.source,
                                 packet.route.destination, packet.headers.bth.dest_qp, packet.psn(),
                                 packet.payload.size(), is_marked_congested(packet.route) ? " congested" : "",
                                 describe_extensions(packet.headers))};
  });
}

Drop& LocalPort::note_drop(Counter reason, const wire::Packet& packet, Time now) {
  trace_packet(describe(reason), packet.headers.bth.dest_qp, packet);
  Drop& drop = drops.note(reason, packet, now);
  if (reason == Counter::kDropTooLarge) drop.own_value = link_mtu;
  return drop;
}

std::uint8_t LocalPort::index_of(const wire::IpAddress& address) const {
  return static_cast<std::uint8_t>(std::ranges::find(gids, address) - gids.begin());
}

std::optional<wire::IpAddress> LocalPort::address_like(const wire::IpAddress& address) const {
  const auto fitness = [&](const wire::IpAddress& gid) {
    return std::tuple{gid != wire::IpAddress{} && gid.is_v4() == address.is_v4(),
                      gid.is_link_local() == address.is_link_local(), gid.common_bits(address)};
  };
  const auto best = std::ranges::max_element(gids, {}, fitness);
  return best != gids.end() && std::get<0>(fitness(*best)) ? std::optional{*best} : std::nullopt;
}

wire::Reachability LocalPort::reach(const wire::IpAddress& destination, const wire::IpAddress& source) const {
  if (probe && !destination.is_multicast()) return probe(destination, source);
  return next_hop(destination) ? wire::Reachability::kReachable : wire::Reachability::kUnreachable;
}

void LocalPort::check_path(const abi::AddressVector& vector) const {
  const wire::Route route = route_to(vector, {}, {});
  const wire::IpAddress& destination = route.destination;
  const wire::Reachability state = reach(destination, route.source);
  if (state == wire::Reachability::kResolving)
    throw abi::ErrnoError{EINPROGRESS, fmt::format("grh.dgid {} has not answered yet", destination)};
  if (state == wire::Reachability::kUnreachable)
    throw abi::ErrnoError{
        ETIMEDOUT,
        fmt::format("grh.dgid {}: there is no route to it, or its next hop does not answer", destination)};
}

wire::Route LocalPort::route_to(const abi::AddressVector& vector, wire::Qpn local, wire::Qpn remote) const {
  require_grh(vector);
  if (vector.port != number)
    throw abi::ErrnoError{EINVAL, fmt::format("the address has port_num {}, and the QP sends from port {}",
                                              vector.port, number)};
  if (vector.static_rate != 0 && find_rate(&abi::Rate::code, vector.static_rate).code == 0)
    throw abi::ErrnoError{EINVAL, fmt::format("static_rate {} is no IBV_RATE value", vector.static_rate)};
  if (vector.source_index >= gids.size() || gids[vector.source_index] == wire::IpAddress{}) {
    throw abi::ErrnoError{EINVAL, fmt::format("grh.sgid_index {} names no GID: `ibv_devinfo -v` lists them",
                                              vector.source_index)};
  }
  const wire::IpAddress& source = gids[vector.source_index];
  const wire::IpAddress destination{vector.destination};
  check_destination(source, destination);

  const std::optional<wire::MacAddress> neighbour = next_hop(destination);
  // On hardware this is an ARP request that nobody answers.
  if (!neighbour)
    throw abi::ErrnoError{ETIMEDOUT, fmt::format("grh.dgid {}: no device has that address", destination)};

  const bool is_ecn_capable = tuning.uses_dcqcn && local != wire::kManagementQp;
  const std::uint32_t flow_label = vector.flow_label & wire::kFlowLabelMask;
  return {
      .source_mac = mac,
      .destination_mac = *neighbour,
      .vlan = with_priority(vlan, vector.service_level),
      .source = source,
      .destination = destination,
      .traffic_class = is_ecn_capable ? static_cast<std::uint8_t>((vector.traffic_class & ~wire::kEcnMask) |
                                                                  wire::kEcnCapable)
                                      : vector.traffic_class,
      .hop_limit = vector.hop_limit != 0 ? vector.hop_limit : kDefaultHopLimit,
      .flow_label = flow_label,
      .source_port = wire::source_port_for(flow_label != 0 ? flow_label : default_flow_label(local, remote))};
}

wire::Route LocalPort::way_back(const wire::Route& route) const {
  return {.source_mac = mac,
          // No ICRC covers the MAC address, and a connection keeps this route.
          .destination_mac = find_neighbour(route.source).value_or(route.source_mac),
          .vlan = with_priority(vlan, route.vlan ? route.vlan->priority : 0),
          .source = route.destination,
          .destination = route.source,
          // Without the two ECN bits, which were about the way here.
          .traffic_class = static_cast<std::uint8_t>(route.traffic_class & ~wire::kEcnMask),
          .hop_limit = kDefaultHopLimit,
          .flow_label = route.flow_label,
          .source_port = route.source_port};
}

}  // namespace rocemu::transport
