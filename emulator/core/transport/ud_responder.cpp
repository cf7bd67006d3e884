#include "emulator/core/transport/ud_responder.hpp"

#include <array>

#include "wire/message_rules.hpp"

namespace rocemu::transport {
namespace {

using wire::kGrhSize;

// RoCE has no service level on the wire. Mellanox hardware reports the IP version in its place, and
// UCX relies on that.
constexpr std::uint8_t kServiceLevelIpv6 = 1;
constexpr std::uint8_t kServiceLevelIpv4 = 2;

}  // namespace

ReceiveVerdict UdResponder::receive(const wire::Packet& request, std::optional<RejectionCause> /*forced*/) {
  if (request.opcode().family() == wire::Family::kSend &&
      request.headers.deth.qkey != state_.attributes().qkey)
    return {.drop = Counter::kDropBadQkey};
  const std::optional<Rejection> rejection = deliver(request);
  return rejection ? reject_unreliably(*rejection, &request, state_, target_) : ReceiveVerdict{};
}

std::optional<Rejection> UdResponder::deliver(const wire::Packet& datagram) {
  const auto reject = [&](RejectionCause cause, std::uint64_t limit = 0) {
    return Rejection{.cause = cause, .psn = datagram.psn(), .size = datagram.payload.size(), .limit = limit};
  };
  if (datagram.opcode().family() != wire::Family::kSend) return reject(RejectionCause::kUnsupportedOpcode);
  if (!wire::payload_bounds(datagram.opcode(), path_.mtu()).contains(datagram.payload.size()))
    return reject(RejectionCause::kWrongMtu, path_.mtu());
  if (!target_.acquire_receive()) return reject(RejectionCause::kNoReceive);
  const std::size_t length = kGrhSize + datagram.payload.size();
  if (length > target_.receive().capacity)
    return reject(RejectionCause::kReceiveTooSmall, target_.receive().capacity);

  // An IPv6 header fills the area. An IPv4 header stands at its end.
  std::array<std::byte, kGrhSize> grh{};
  copy_bytes(datagram.ip_header, MutableBytes{grh}.last(datagram.ip_header.size()));
  const std::array<Bytes, 2> pieces{grh, datagram.payload};
  if (const auto error = target_.receive_pd().write(target_.receive().buffer(), pieces).error) {
    return Rejection{.cause = RejectionCause::kReceiveAccess,
                     .psn = datagram.psn(),
                     .error = error,
                     .target = target_.receive().bad_sge(target_.receive_pd()),
                     .rights = target_.receive().buffer().rights};
  }

  abi::Cqe cqe = receive_cqe(datagram, length);
  cqe.flags.set(abi::CqeFlag::kGrh);
  cqe.source_qpn = raw(datagram.headers.deth.source_qp);
  cqe.service_level = datagram.route.source.is_v4() ? kServiceLevelIpv4 : kServiceLevelIpv6;
  target_.complete_receive(cqe, datagram.headers.bth.solicited);
  return std::nullopt;
}

}  // namespace rocemu::transport
