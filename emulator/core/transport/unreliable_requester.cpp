#include "emulator/core/transport/unreliable_requester.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::transport {

void UnreliableRequester::transmit(FrameBatch& batch, Time /*now*/) {
  std::size_t local_budget = kBurstSize;
  for (bool goes_on = true; goes_on && batch.room() > 0;) {
    SendWqe* wqe = next_work();
    if (wqe == nullptr) return;
    if (qp_.type == abi::QpType::kUd && !wqe->failure) address_datagram(*wqe, batch);
    if (!wqe->failure)
      goes_on =
          wqe->kind() == abi::OperationKind::kLocal ? do_local_work(qp_, local_budget) : emit(*wqe, batch);
    if (wqe->failure) {
      packets_sent_ = 0;
      return qp_.fail_oldest_send(*wqe->failure);
    }
  }
}

SendWqe* UnreliableRequester::next_work() {
  if (is_drained() && !qp_.may_start_sends()) return nullptr;
  return qp_.send_queue.size() > 0 ? &qp_.send_queue[0] : qp_.take_send();
}

bool UnreliableRequester::emit(SendWqe& wqe, FrameBatch& batch) {
  const std::uint32_t packets = wire::packets_for(wqe.length, qp_.mtu());
  const auto count =
      static_cast<std::uint32_t>(std::min<std::size_t>(packets - packets_sent_, qp_.room_in(batch)));
  if (count == 0) return false;
  const wire::Route& route = qp_.type == abi::QpType::kUd ? datagram_route_ : qp_.route;
  std::uint32_t emitted =
      draft_data_packets(qp_, wqe, route, {.psn = next_psn_, .first = packets_sent_, .count = count}, batch);
  if (const std::optional<Unread> unread = batch.fill()) {
    emitted = unread->psn.since(next_psn_);
    wqe.fail_on(unread->error);
  }
  next_psn_ = next_psn_ + emitted;
  packets_sent_ += emitted;
  if (packets_sent_ == packets) {
    packets_sent_ = 0;
    qp_.complete_oldest_send(abi::WcStatus::kSuccess);
  }
  return true;
}

void UnreliableRequester::address_datagram(SendWqe& wqe, const FrameBatch& batch) {
  if (wqe.length > qp_.mtu()) {
    wqe.failure = {.status = abi::WcStatus::kLocalLengthError,
                   .reason = fmt::format("a datagram must fit the port's MTU of {} bytes", qp_.mtu())};
    return;
  }
  try {
    datagram_route_ = qp_.port->route_to(wqe.request.destination, qp_.qpn, wire::Qpn{wqe.request.remote_qpn});
    qp_.pacer.charge(batch);
    qp_.pacer.set_rate(qp_.attributes.rate_limit, wqe.request.destination.static_rate);
  } catch (const abi::ErrnoError& refusal) {
    wqe.failure = {.status = abi::WcStatus::kLocalQpOperationError, .reason = refusal.what()};
  }
}

}  // namespace rocemu::transport
