#include "emulator/core/transport/local_port.hpp"

#include <fmt/format.h>

#include <cerrno>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {

void LocalPort::drop(Counter reason, Bytes frame, Time now) {
  if (wire::Packet packet; !parse(frame, packet))
    drop(reason, packet, now);
  else
    drop_frame(reason, frame);
}

Drop& LocalPort::note_drop(Counter reason, const wire::Packet& packet, Time now) {
  tracer.trace_packet(describe(reason), packet.headers.bth.dest_qp, packet);
  Drop& drop = drops.note(reason, packet, now);
  if (reason == Counter::kDropTooLarge) drop.own_value = link_mtu;
  return drop;
}

LocalPort& find_port(LocalPorts ports, std::uint32_t number, std::string_view field) {
  if (number < abi::kFirstPort || number > ports.size())
    throw abi::ErrnoError{EINVAL,
                          fmt::format("{} is {}, and {}", field, number,
                                      ports.size() == 1 ? "the only port is 1" : "the ports are 1 and 2")};
  return *ports[number - abi::kFirstPort];
}

}  // namespace rocemu::transport
