#include "emulator/core/diagnosis/peer.hpp"

#include "wire/format.hpp"

namespace rocemu::diagnosis {

Peer Peer::of(const transport::QpContext& qp, Devices devices) {
  Peer peer{.address = qp.path.route().destination, .qpn = qp.path.dest_qp()};
  for (const device::Device* device : devices) {
    for (const device::Port& port : device->ports()) {
      if (!port.has_address(peer.address)) continue;
      const transport::QueuePair* pair = device->find_qp(peer.qpn);
      peer.device = device;
      peer.port = &port;
      peer.qp = pair != nullptr ? &pair->context() : nullptr;
      const auto responder = pair != nullptr ? pair->responder() : std::nullopt;
      peer.was_rnr_nak_forced = responder && responder->was_rnr_nak_forced;
      return peer;
    }
  }
  return peer;
}

std::string Peer::name() const {
  return device != nullptr ? fmt::format("QP {} on {}", qpn, device->name())
                           : fmt::format("QP {} at {}", qpn, address);
}

bool is_connected_to(const transport::QpContext& one, const transport::QpContext& other) {
  return one.path.dest_qp() == other.qpn && one.path.route().destination == other.path.route().source;
}

}  // namespace rocemu::diagnosis
