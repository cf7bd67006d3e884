#include "emulator/core/diagnosis/peer.hpp"

#include "wire/format.hpp"

namespace rocemu::diagnosis {

Peer Peer::of(const transport::QpContext& qp, Devices devices) {
  Peer peer{.address = qp.route.destination, .qpn = wire::Qpn{qp.attributes.remote_qpn}};
  for (const device::Device* device : devices) {
    for (const device::Port& port : device->ports()) {
      if (!port.has_address(peer.address)) continue;
      const transport::QueuePair* pair = device->find_qp(peer.qpn);
      peer.device = device;
      peer.port = &port;
      peer.qp = pair != nullptr ? &pair->context() : nullptr;
      return peer;
    }
  }
  return peer;
}

std::string Peer::name() const {
  return device != nullptr ? fmt::format("QP {} on {}", qpn, device->name())
                           : fmt::format("QP {} at {}", qpn, address);
}

bool aims_at(const transport::QpContext& one, const transport::QpContext& other) {
  return wire::Qpn{one.attributes.remote_qpn} == other.qpn && one.route.destination == other.route.source;
}

}  // namespace rocemu::diagnosis
