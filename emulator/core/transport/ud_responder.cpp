#include "emulator/core/transport/ud_responder.hpp"

#include "emulator/core/transport/inbound_message.hpp"

namespace rocemu::transport {
namespace {

using wire::kGrhSize;

// RoCE has no service level on the wire. Mellanox hardware reports the IP version in its place, and
// UCX relies on that.
constexpr std::uint8_t kServiceLevelIpv6 = 1;
constexpr std::uint8_t kServiceLevelIpv4 = 2;

}  // namespace

void UdResponder::receive(const wire::Packet& request) {
  if (request.opcode().family() == wire::Family::kSend && request.headers.deth.qkey != qp_.attributes.qkey) {
    qp_.count(Counter::kDropBadQkey);
  } else if (const auto rejection = deliver(request)) {
    drop_unreliably(qp_, *rejection);
  }
}

std::optional<Rejection> UdResponder::deliver(const wire::Packet& datagram) {
  const auto reject = [&](Cause cause, std::uint64_t limit = 0) {
    return Rejection{.cause = cause, .psn = datagram.psn(), .size = datagram.payload.size(), .limit = limit};
  };
  if (datagram.opcode().family() != wire::Family::kSend) return reject(Cause::kUnsupportedOpcode);
  if (datagram.payload.size() > qp_.mtu()) return reject(Cause::kWrongMtu, qp_.mtu());
  if (!qp_.acquire_receive()) return reject(Cause::kNoReceive);
  const std::size_t length = kGrhSize + datagram.payload.size();
  if (length > qp_.receive.capacity) return reject(Cause::kReceiveTooSmall, qp_.receive.capacity);

  // An IPv6 header fills the area. An IPv4 header stands at its end.
  std::array<std::byte, kGrhSize> grh{};
  copy_bytes(datagram.ip_header, MutableBytes{grh}.last(datagram.ip_header.size()));
  const std::array<Bytes, 2> pieces{grh, datagram.payload};
  if (const auto error = qp_.receive_queue->pd().write(qp_.receive.buffer(), pieces).error) {
    return Rejection{.cause = Cause::kReceiveFault,
                     .psn = datagram.psn(),
                     .error = error,
                     .target = qp_.receive.bad_sge(qp_.receive_queue->pd()),
                     .rights = qp_.receive.buffer().rights};
  }

  abi::Cqe cqe = receive_completion(datagram, length);
  cqe.flags.set(abi::CqeFlag::kGrh);
  cqe.source_qpn = raw(datagram.headers.deth.source_qp);
  cqe.service_level = datagram.route.source.is_v4() ? kServiceLevelIpv4 : kServiceLevelIpv6;
  qp_.complete_receive(cqe, datagram.headers.bth.solicited);
  return std::nullopt;
}

}  // namespace rocemu::transport
