#include "emulator/core/transport/unreliable_requester.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::transport {
namespace {

/// In a work request, a Q_Key with this bit stands for the QP's own.
constexpr std::uint32_t kControlledQkey = 1U << 31U;

bool has_same_destination(const abi::SendWqeHeader& one, const abi::SendWqeHeader& other) {
  static_assert(std::has_unique_object_representations_v<abi::AddressVector>);
  return one.remote_qpn == other.remote_qpn && one.remote_qkey == other.remote_qkey &&
         std::memcmp(&one.destination, &other.destination, sizeof one.destination) == 0;
}

}  // namespace

bool UnreliableRequester::transmit(FrameBatch& batch, Time /*now*/) {
  for (std::size_t local_wqes = 0; batch.room() > 0 && (!is_drained() || state_.may_start_sends());) {
    send_messages(batch);
    if (sq_.size() == 0) break;
    const SendWqe& oldest = sq_[0];
    if (!oldest.failure && oldest.kind() == abi::OperationKind::kLocal) {
      if (local_wqes++ == kMaxLocalWqesPerTurn) return true;
      if (sq_.execute_local_wqe()) continue;
    }
    if (oldest.failure) {
      packets_sent_ = 0;
      sq_.fail_oldest(*oldest.failure);
    }
    break;
  }
  return false;
}

// The payloads of all the messages are read with one memory access, so none completes before that.
void UnreliableRequester::send_messages(FrameBatch& batch) {
  RequestBuilder builder{sq_.pd(), path_, batch};
  const std::uint32_t drafted = draft_messages(builder);
  const std::optional<PayloadReadFailure> unread = batch.fill();
  const std::uint32_t sent = unread ? unread->psn.since(next_psn_) : drafted;
  next_psn_ = next_psn_ + sent;
  packets_sent_ += sent;
  const CompletionQueue::Batch together{*sq_.cq()};
  while (packets_sent_ > 0) {
    const std::uint32_t packets = wire::packets_for(sq_[0].length, path_.mtu());
    if (packets_sent_ < packets) break;
    packets_sent_ -= packets;
    sq_.complete_oldest(abi::WcStatus::kSuccess);
  }
  if (unread) sq_[0].fail_on(unread->error);
}

[[gnu::flatten]] std::uint32_t UnreliableRequester::draft_messages(RequestBuilder& builder) {
  const FrameBatch& batch = builder.batch();
  std::uint32_t drafted = 0;
  std::uint32_t first = packets_sent_;
  for (std::size_t position = 0; batch.room() > 0 && (first > 0 || state_.may_start_sends()); ++position) {
    SendWqe* wqe = position < sq_.size() ? &sq_[position] : sq_.take(path_, next_psn_ + drafted);
    if (wqe == nullptr) break;
    if (is_datagram() && !wqe->failure &&
        (position == 0 || wqe->length > path_.mtu() ||
         !has_same_destination(sq_[position - 1].request, wqe->request)))
      address_datagram(*wqe, builder);
    if (wqe->kind() == abi::OperationKind::kLocal) break;
    for (const std::uint32_t packets = wire::packets_for(wqe->length, path_.mtu()); first < packets;) {
      const std::size_t room = wqe->failure ? 0 : path_.room_in(batch);
      if (room == 0) return drafted;
      const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(packets - first, room));
      const wire::Psn psn = next_psn_ + drafted;
      const std::uint32_t added = packets == 1 && path_.port().tuning.predicts
                                      ? std::uint32_t{builder.draft_only_packet(*wqe, psn)}
                                      : builder.draft(*wqe, {.psn = psn, .first = first, .count = count});
      first += added;
      drafted += added;
    }
    first = 0;
  }
  return drafted;
}

[[gnu::noinline]] void UnreliableRequester::address_datagram(SendWqe& wqe, RequestBuilder& builder) {
  const abi::SendWqeHeader& request = wqe.request;
  if (wqe.length > path_.mtu()) {
    wqe.failure = {.status = abi::WcStatus::kLocalLengthError,
                   .reason = fmt::format("a datagram must fit the port's MTU of {} bytes", path_.mtu())};
    return;
  }
  const abi::QpAttributes& attributes = state_.attributes();
  const wire::Qpn remote_qpn{request.remote_qpn};
  try {
    const wire::Route route = route_to(path_.port(), request.destination, qpn_, remote_qpn);
    builder.address_to(
        route, route.destination.is_multicast() ? wire::kMulticastQp : remote_qpn,
        {.qkey = (request.remote_qkey & kControlledQkey) != 0 ? attributes.qkey : request.remote_qkey,
         .source_qp = qpn_});
  } catch (const abi::ErrnoError& error) {
    wqe.failure = {.status = abi::WcStatus::kLocalQpOperationError, .reason = error.what()};
    return;
  }
  path_.set_datagram_rate(builder.batch(), attributes.rate_limit, request.destination.static_rate);
}

}  // namespace rocemu::transport
