#include "emulator/core/transport/routing.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <optional>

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

std::optional<wire::MacAddress> next_hop(const PortSettings& port, const wire::IpAddress& destination) {
  return destination.is_multicast() ? destination.group_mac() : port.find_neighbour(destination);
}

}  // namespace

void require_grh(const abi::AddressVector& vector) {
  if (vector.is_global == 0)
    throw abi::ErrnoError{
        EINVAL,
        "ah_attr.is_global is 0, but RoCE has no LIDs and needs a GID (for ibv_*_pingpong, add -g 0)"};
}

wire::Reachability reachability(const PortSettings& port, const wire::IpAddress& destination,
                                const wire::IpAddress& source) {
  if (port.probe && !destination.is_multicast()) return port.probe(destination, source);
  return next_hop(port, destination) ? wire::Reachability::kReachable : wire::Reachability::kUnreachable;
}

void check_path(const PortSettings& port, const abi::AddressVector& vector) {
  const wire::Route route = route_to(port, vector, {}, {});
  const wire::IpAddress& destination = route.destination;
  const wire::Reachability state = reachability(port, destination, route.source);
  if (state == wire::Reachability::kResolving)
    throw abi::ErrnoError{EINPROGRESS, fmt::format("grh.dgid {} has not answered yet", destination)};
  if (state == wire::Reachability::kUnreachable)
    throw abi::ErrnoError{
        ETIMEDOUT,
        fmt::format("grh.dgid {}: there is no route to it, or its next hop does not answer", destination)};
}

wire::Route route_to(const PortSettings& port, const abi::AddressVector& vector, wire::Qpn local,
                     wire::Qpn remote) {
  require_grh(vector);
  if (vector.port != port.number)
    throw abi::ErrnoError{EINVAL, fmt::format("the address has port_num {}, and the QP sends from port {}",
                                              vector.port, port.number)};
  if (vector.static_rate != 0 && find_rate(&abi::Rate::code, vector.static_rate).code == 0)
    throw abi::ErrnoError{EINVAL, fmt::format("static_rate {} is no IBV_RATE value", vector.static_rate)};
  if (vector.source_index >= port.gids.size() || port.gids[vector.source_index] == wire::IpAddress{}) {
    throw abi::ErrnoError{EINVAL, fmt::format("grh.sgid_index {} names no GID: `ibv_devinfo -v` lists them",
                                              vector.source_index)};
  }
  const wire::IpAddress& source = port.gids[vector.source_index];
  const wire::IpAddress destination{vector.destination};
  check_destination(source, destination);

  const std::optional<wire::MacAddress> neighbour = next_hop(port, destination);
  // On hardware this is an ARP request that nobody answers.
  if (!neighbour)
    throw abi::ErrnoError{ETIMEDOUT, fmt::format("grh.dgid {}: no device has that address", destination)};

  const bool is_ecn_capable = port.tuning.uses_dcqcn && local != wire::kManagementQp;
  const std::uint32_t flow_label = vector.flow_label & wire::kFlowLabelMask;
  return {
      .source_mac = port.mac,
      .destination_mac = *neighbour,
      .vlan = with_priority(port.vlan, vector.service_level),
      .source = source,
      .destination = destination,
      .traffic_class = is_ecn_capable ? static_cast<std::uint8_t>((vector.traffic_class & ~wire::kEcnMask) |
                                                                  wire::kEcnCapable)
                                      : vector.traffic_class,
      .hop_limit = vector.hop_limit != 0 ? vector.hop_limit : kDefaultHopLimit,
      .flow_label = flow_label,
      .source_port = wire::source_port_for(flow_label != 0 ? flow_label : default_flow_label(local, remote))};
}

wire::Route reply_route(const PortSettings& port, const wire::Route& route) {
  return {.source_mac = port.mac,
          // No ICRC covers the MAC address, and a connection keeps this route.
          .destination_mac = port.find_neighbour(route.source).value_or(route.source_mac),
          .vlan = with_priority(port.vlan, route.vlan ? route.vlan->priority : 0),
          .source = route.destination,
          .destination = route.source,
          // Without the two ECN bits, which were about the way here.
          .traffic_class = static_cast<std::uint8_t>(route.traffic_class & ~wire::kEcnMask),
          .hop_limit = kDefaultHopLimit,
          .flow_label = route.flow_label,
          .source_port = route.source_port};
}

}  // namespace rocemu::transport
