#include "emulator/daemon/monitor/tap_socket.hpp"

#include <sys/socket.h>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/transport/routing.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

device::Port& port_for(Adapters& adapters, const abi::OpenTap& request) {
  const wire::IpAddress source{request.source};
  const wire::IpAddress destination{request.destination};
  const bool has_source = source != wire::IpAddress{};
  // The port that has the destination's address is the last choice, since the QP there most likely expects
  // its peer on another device.
  const auto fitness = [&](const device::Port& port) {
    const bool can_send = has_source ? port.has_address(source) : port.address_like(destination).has_value();
    return std::tuple{can_send && !port.is_removed(), !port.has_address(destination),
                      port.is_preferred_for && port.is_preferred_for(destination)};
  };
  std::vector<std::reference_wrapper<device::Port>> ports;
  for (Adapter& adapter : adapters)
    ports.insert(ports.end(), adapter.device.ports().begin(), adapter.device.ports().end());
  device::Port& best = *std::ranges::max_element(ports, {}, fitness);
  if (std::get<0>(fitness(best))) return best;
  throw abi::ErrnoError{EADDRNOTAVAIL, has_source
                                           ? fmt::format("no device has the address {}", source)
                                           : fmt::format("no device has an address like {}", destination)};
}

wire::Route route_for(const transport::PortSettings& port, const abi::OpenTap& request) {
  const wire::IpAddress destination{request.destination};
  const wire::IpAddress source = request.source != abi::Gid{}
                                     ? wire::IpAddress{request.source}
                                     : port.address_like(destination).value_or(destination);
  if (source.is_v4() != destination.is_v4())
    throw abi::ErrnoError{EINVAL, fmt::format("{} and {} differ in their IP version", source, destination)};
  const wire::Reachability reach = transport::reachability(port, destination, source);
  if (reach != wire::Reachability::kReachable) {
    throw abi::ErrnoError{reach == wire::Reachability::kResolving ? EINPROGRESS : EHOSTUNREACH,
                          fmt::format("no route leads to {}, or its next hop does not answer", destination)};
  }
  return transport::route_to(
      port, {.destination = destination.gid, .source_index = port.index_of(source), .port = port.number}, {},
      {});
}

}  // namespace

// The watch is edge-triggered, so that a port that pushes back does not keep the engine awake.
TapSocket::TapSocket(Adapters& adapters, const abi::OpenTap& request, os::UniqueFd socket, Poller& poller)
    : port_{port_for(adapters, request)},
      route_{route_for(port_, request)},
      is_verbatim_{request.is_verbatim != 0},
      socket_{std::move(socket)},
      watch_{poller, socket_, EPOLLIN | EPOLLET, [this] { is_readable_ = true; }} {
  port_.attach(*this);
}

// Unless the tap is verbatim, each frame is built anew, with the port's own addresses.
void TapSocket::transmit(transport::FrameBatch& batch) {
  std::array<std::byte, wire::kMaxFrameSize> buffer;
  for (std::size_t left = batch.room(); left > 0 && wants_to_transmit(); --left) {
    const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size == 0) shutdown(socket_.get(), SHUT_WR);
    is_readable_ = size > 0;
    if (!is_readable_) return;

    const Bytes frame = Bytes{buffer}.first(static_cast<std::size_t>(size));
    if (is_verbatim_ && frame.size() >= wire::kMinEthernetFrameSize &&
        frame.size() <= batch.next_buffer().size()) {
      copy_bytes(frame, batch.next_buffer());
      batch.add_raw(frame.size());
      continue;
    }
    wire::Packet packet;
    if (parse(frame, packet) || packet.payload.size() > port_.mtu) {
      port_.counters.add(transport::Counter::kDropTooLarge);
      continue;
    }
    route_.source_port = packet.route.source_port;
    route_.traffic_class = packet.route.traffic_class;
    batch.add(route_, packet.headers, packet.payload);
  }
}

bool TapSocket::take(const wire::Packet& packet) {
  if (packet.route.source != route_.destination || packet.route.destination != route_.source) return false;
  if (is_verbatim_ ? packet.payload.size() > wire::kMaxMtu
                   : packet.headers.bth.dest_qp == wire::kManagementQp)
    return false;
  std::array<std::byte, wire::kMaxFrameSize> buffer;
  const Bytes frame =
      wire::build_frame(buffer, packet.route, packet.headers, is_verbatim_ ? packet.payload : Bytes{});
  return send(socket_.get(), frame.data(), frame.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

}  // namespace rocemu::daemon
