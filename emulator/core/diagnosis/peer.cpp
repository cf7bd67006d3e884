#include "emulator/core/diagnosis/peer.hpp"

#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

bool was_last_rnr_nak_forced(const device::Device& device, wire::Qpn qpn) {
  if (const transport::QueuePair* pair = device.find_qp(qpn))
    return pair->responder().value_or(transport::ResponderView{}).was_rnr_nak_forced;
  const device::DestroyedQps::Record* const destroyed = device.destroyed_qps().find(qpn);
  return destroyed != nullptr && destroyed->was_rnr_nak_forced;
}

}  // namespace

Peer Peer::of(const transport::QpContext& qp, Devices devices) {
  Peer peer{.address = qp.path.route().destination, .qpn = qp.path.dest_qp()};
  for (const device::Device* device : devices) {
    for (const device::Port& port : device->ports()) {
      if (!port.has_address(peer.address)) continue;
      const transport::QueuePair* pair = device->find_qp(peer.qpn);
      peer.device = device;
      peer.port = &port;
      peer.qp = pair != nullptr ? &pair->context() : nullptr;
      peer.was_rnr_nak_forced = was_last_rnr_nak_forced(*device, peer.qpn);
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
