#include "emulator/transport/local_port.hpp"

#include <fmt/format.h>

#include "emulator/abi/refusal.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

/// What Linux takes from the routing table when a program leaves the hop limit at zero.
constexpr std::uint8_t kDefaultHopLimit = 64;

void check_destination(const wire::IpAddress& source, const wire::IpAddress& destination) {
  if (destination == wire::IpAddress{}) {
    throw abi::Refusal{EINVAL, "grh.dgid is zero: RoCE needs the peer's GID"};
  }
  if (source.is_v4() != destination.is_v4()) {
    throw abi::Refusal{
        EINVAL, fmt::format("grh.sgid_index gives {} and grh.dgid is {}: the IP versions differ", source,
                            destination)};
  }
  if (destination.is_multicast()) {
    throw abi::Refusal{EOPNOTSUPP, fmt::format("grh.dgid {} is a multicast address", destination)};
  }
}

}  // namespace

bool LocalPort::has_address(const wire::IpAddress& address) const {
  return std::ranges::find(gids, address) != gids.end();
}

wire::Route LocalPort::route_to(const abi::AddressVector& vector, wire::Qpn local, wire::Qpn remote) const {
  if (vector.source_index >= gids.size()) {
    throw abi::Refusal{EINVAL, fmt::format("grh.sgid_index {} names no GID: the port has {}",
                                           vector.source_index, gids.size())};
  }
  const wire::IpAddress& source = gids[vector.source_index];
  const wire::IpAddress destination{vector.destination};
  check_destination(source, destination);

  const std::optional<wire::MacAddress> next_hop = find_neighbour(destination);
  // On hardware this is an ARP request that nobody answers.
  if (!next_hop)
    throw abi::Refusal{ETIMEDOUT, fmt::format("grh.dgid {}: no device has that address", destination)};

  const std::uint32_t flow_label = vector.flow_label & wire::kFlowLabelMask;
  return {
      .source_mac = mac,
      .destination_mac = *next_hop,
      .vlan = vlan,
      .source = source,
      .destination = destination,
      .traffic_class = vector.traffic_class,
      .hop_limit = vector.hop_limit != 0 ? vector.hop_limit : kDefaultHopLimit,
      .flow_label = flow_label,
      .source_port = wire::source_port_for(flow_label != 0 ? flow_label : default_flow_label(local, remote))};
}

}  // namespace rocemu::transport
