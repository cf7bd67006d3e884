// Turns the address vectors of verbs into routes from a port, which hold the Ethernet, IP and UDP fields of a
// packet. A function that cannot do so throws an `ErrnoError` that names the field at fault.
#pragma once

#include <cstdint>

#include "emulator/abi/wqe.hpp"
#include "emulator/core/transport/port_settings.hpp"
#include "wire/psn.hpp"
#include "wire/route.hpp"

namespace rocemu::transport {

/// What Linux takes from the routing table when a program leaves the hop limit at zero.
inline constexpr std::uint8_t kDefaultHopLimit = 64;

/// Call this before any other check, since a program that means to use LIDs fills in nothing else.
void require_grh(const abi::AddressVector& vector);

/// The two QP numbers only choose the UDP source port.
wire::Route route_to(const PortSettings& port, const abi::AddressVector& vector, wire::Qpn local,
                     wire::Qpn remote);
/// The route to the sender of a packet that has arrived by `route`.
wire::Route reply_route(const PortSettings& port, const wire::Route& route);

/// The source address may select the route, as with `ip rule from`. It is zero if none has been chosen yet.
wire::Reachability reachability(const PortSettings& port, const wire::IpAddress& destination,
                                const wire::IpAddress& source = {});
/// Checks a new path. Besides the errors of `route_to`, it throws EINPROGRESS while the neighbour is being
/// resolved.
void check_path(const PortSettings& port, const abi::AddressVector& vector);

}  // namespace rocemu::transport
