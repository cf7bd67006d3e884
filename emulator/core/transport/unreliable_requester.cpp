#include "emulator/core/transport/unreliable_requester.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::transport {
namespace {

/// In a work request, a Q_Key with this bit stands for the QP's own.
constexpr std::uint32_t kControlledQkey = 1U << 31U;

}  // namespace

bool UnreliableRequester::transmit(FrameBatch& batch, Time /*now*/) {
  std::size_t local_wqes = 0;
  while (batch.room() > 0) {
    SendWqe* wqe = next_wqe();
    if (wqe == nullptr) break;
    if (is_datagram() && !wqe->failure) address_datagram(*wqe, batch);
    if (!wqe->failure && wqe->kind() == abi::OperationKind::kLocal) {
      if (local_wqes++ == kMaxLocalWqesPerTurn) return true;
      sq_.execute_local_wqe();
    } else if (!wqe->failure && !emit(*wqe, batch)) {
      break;
    }
    if (wqe->failure) {
      packets_sent_ = 0;
      sq_.fail_oldest(*wqe->failure);
      break;
    }
  }
  return false;
}

SendWqe* UnreliableRequester::next_wqe() {
  if (is_drained() && !state_.may_start_sends()) return nullptr;
  return sq_.size() > 0 ? &sq_[0] : sq_.take(path_, next_psn_);
}

bool UnreliableRequester::emit(SendWqe& wqe, FrameBatch& batch) {
  const std::uint32_t packets = wire::packets_for(wqe.length, path_.mtu());
  const auto count =
      static_cast<std::uint32_t>(std::min<std::size_t>(packets - packets_sent_, path_.room_in(batch)));
  if (count == 0) return false;
  const DataRun run{.psn = next_psn_, .first = packets_sent_, .count = count};
  std::uint32_t emitted =
      draft_data_packets(wqe, sq_.pd(), path_, run, batch, is_datagram() ? &datagram_ : nullptr);
  if (const std::optional<PayloadReadFailure> unread = batch.fill()) {
    emitted = unread->psn.since(next_psn_);
    wqe.fail_on(unread->error);
  }
  next_psn_ = next_psn_ + emitted;
  packets_sent_ += emitted;
  if (packets_sent_ == packets) {
    packets_sent_ = 0;
    sq_.complete_oldest(abi::WcStatus::kSuccess);
  }
  return true;
}

void UnreliableRequester::address_datagram(SendWqe& wqe, const FrameBatch& batch) {
  if (wqe.length > path_.mtu()) {
    wqe.failure = {.status = abi::WcStatus::kLocalLengthError,
                   .reason = fmt::format("a datagram must fit the port's MTU of {} bytes", path_.mtu())};
    return;
  }
  const abi::SendWqeHeader& request = wqe.request;
  const abi::QpAttributes& attributes = state_.attributes();
  const wire::Qpn remote_qpn{request.remote_qpn};
  try {
    datagram_.route = route_to(path_.port(), request.destination, qpn_, remote_qpn);
  } catch (const abi::ErrnoError& error) {
    wqe.failure = {.status = abi::WcStatus::kLocalQpOperationError, .reason = error.what()};
    return;
  }
  datagram_.dest_qp = datagram_.route.destination.is_multicast() ? wire::kMulticastQp : remote_qpn;
  datagram_.deth = {
      .qkey = (request.remote_qkey & kControlledQkey) != 0 ? attributes.qkey : request.remote_qkey,
      .source_qp = qpn_};
  path_.set_datagram_rate(batch, attributes.rate_limit, request.destination.static_rate);
}

}  // namespace rocemu::transport
