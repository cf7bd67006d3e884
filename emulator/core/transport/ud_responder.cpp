#include "emulator/core/transport/ud_responder.hpp"

#include <array>

#include "emulator/core/transport/whole_message_batch.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::transport {
namespace {

using wire::kGrhSize;

/// What a datagram puts into its receive. An IPv6 header fills the GRH's area, and an IPv4 header stands at
/// its end.
std::array<Bytes, 3> pieces_of(const wire::Packet& datagram) {
  static constexpr std::array<std::byte, kGrhSize> kZeros{};
  return {Bytes{kZeros}.subspan(datagram.ip_header.size()), datagram.ip_header, datagram.payload};
}

}  // namespace

ReceiveVerdict UdResponder::receive(const wire::Packet& request, std::optional<RejectionCause> /*forced*/) {
  if (request.opcode().family() == wire::Family::kSend &&
      request.headers.deth.qkey != state_.attributes().qkey)
    return {.drop = Counter::kDropBadQkey};
  const std::optional<Rejection> rejection = deliver(request);
  return rejection ? reject_unreliably(*rejection, &request, state_, target_) : ReceiveVerdict{};
}

[[gnu::flatten]] std::size_t UdResponder::receive_predicted(std::span<const wire::Packet> requests) {
  WholeMessageBatch messages{target_, diagnostics_};
  for (const wire::Packet& datagram : requests) {
    if (datagram.opcode().family() != wire::Family::kSend ||
        datagram.headers.deth.qkey != state_.attributes().qkey || datagram.payload.size() > path_.mtu() ||
        !messages.add_send(datagram, pieces_of(datagram)))
      break;
  }
  return messages.place();
}

std::optional<Rejection> UdResponder::deliver(const wire::Packet& datagram) {
  const auto reject = [&](RejectionCause cause, std::uint64_t limit = 0) {
    return Rejection{.cause = cause, .psn = datagram.psn(), .size = datagram.payload.size(), .limit = limit};
  };
  if (datagram.opcode().family() != wire::Family::kSend) return reject(RejectionCause::kUnsupportedOpcode);
  if (!wire::payload_bounds(datagram.opcode(), path_.mtu()).contains(datagram.payload.size()))
    return reject(RejectionCause::kWrongMtu, path_.mtu());
  if (!target_.acquire_receive()) return reject(RejectionCause::kNoReceive);
  if (kGrhSize + datagram.payload.size() > target_.receive().capacity)
    return reject(RejectionCause::kReceiveTooSmall, target_.receive().capacity);

  if (const auto error = target_.receive_pd().write(target_.receive().buffer(), pieces_of(datagram)).error) {
    return Rejection{.cause = RejectionCause::kReceiveAccess,
                     .psn = datagram.psn(),
                     .error = error,
                     .target = target_.receive().bad_sge(target_.receive_pd()),
                     .rights = target_.receive().buffer().rights};
  }

  target_.complete_receive(whole_message_cqe(datagram), datagram.headers.bth.solicited);
  return std::nullopt;
}

}  // namespace rocemu::transport
