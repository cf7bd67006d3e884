#include "emulator/transport/unreliable_requester.hpp"

#include <fmt/format.h>

#include "emulator/abi/refusal.hpp"

namespace rocemu::transport {

void UnreliableRequester::transmit(FrameBatch& batch, Time /*now*/) {
  while (batch.room() > 0 && (qp_.send_queue.size() > 0 || qp_.send_queue.take() != nullptr)) {
    SendWork& work = qp_.send_queue[0];
    if (qp_.type == abi::QpType::kUd && !work.failure) address_datagram(work);

    const std::uint32_t packets = wire::packets_for(work.length, qp_.mtu());
    if (!work.failure) {
      const auto count =
          static_cast<std::uint32_t>(std::min<std::size_t>(packets - packets_sent_, batch.room()));
      const std::uint32_t emitted = emit_data_packets(
          qp_, work, route_, {.psn = next_psn_, .first = packets_sent_, .count = count}, batch);
      next_psn_ = next_psn_ + emitted;
      packets_sent_ += emitted;
    }
    if (work.failure) {
      qp_.fail_oldest_send(*work.failure);
      return;
    }
    if (packets_sent_ == packets) {
      packets_sent_ = 0;
      qp_.complete_oldest_send(abi::Status::kSuccess);
    }
  }
}

void UnreliableRequester::address_datagram(SendWork& work) {
  if (work.length > qp_.mtu()) {
    work.failure = {.status = abi::Status::kLocalLengthError,
                    .reason = fmt::format("a datagram must fit the port's MTU of {} bytes", qp_.mtu())};
    return;
  }
  try {
    route_ = qp_.port.route_to(work.request.destination, qp_.qpn, wire::Qpn{work.request.remote_qpn});
  } catch (const abi::Refusal& refusal) {
    work.failure = {.status = abi::Status::kLocalQpOperationError, .reason = refusal.what()};
  }
}

}  // namespace rocemu::transport
