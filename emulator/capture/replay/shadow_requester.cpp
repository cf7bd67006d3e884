#include "emulator/capture/replay/shadow_requester.hpp"

namespace rocemu::replay {

std::string ShadowRequester::feed(const std::deque<CapturedWqe>& wqes, const CapturedWqe& wqe,
                                  const analysis::ResponseEvent& response) {
  const CapturedPacket& packet = response.packet;
  if (!wqe.is_complete || (has_started_ && wqe.first < wqe_.first)) return {};

  // The response also acknowledges the sends and writes before its own.
  auto next =
      has_started_ ? std::ranges::upper_bound(wqes, wqe_.first, {}, &CapturedWqe::first) : wqes.begin();
  for (; next != wqes.end() && next->first <= wqe.first; ++next) {
    if (is_outstanding_ && !abi::is_rd_atomic(wqe_.opcode)) {
      send_until(wqe_.end, packet.time);
      acknowledge(wqe_.end - 1, packet.time);
    }
    if (next->is_complete) post(*next, packet.time);
  }
  // Our requester never asks for a read in parts, so it would refuse the end of a part.
  const bool ends_part = packet.opcode().family() == wire::Family::kReadResponse &&
                         packet.opcode().ends_message() && response.position + 1 < wqe.end &&
                         response.request->is_repeated;
  if (!is_outstanding_ || qp_.has_failed() || ends_part) return {};

  send_until(response.position + 1, packet.time);
  qp_.receive(for_engine(packet.headers), whole_payload(packet), packet.time);
  const std::optional<abi::Cqe> completion = qp_.take_completion();
  is_outstanding_ = !completion;
  const bool objects = completion && (completion->status == abi::WcStatus::kBadResponse ||
                                      completion->status == abi::WcStatus::kLocalLengthError);
  return objects ? qp_.failure() : std::string{};
}

void ShadowRequester::post(const CapturedWqe& wqe, Time now) {
  if (!has_started_ || is_outstanding_ || qp_.has_failed() || wqe.first != wqe_.end || wqe.mtu != wqe_.mtu)
    qp_.restart({.psn = wqe.first_psn, .mtu = wqe.mtu});
  wqe_ = wqe;
  has_started_ = is_outstanding_ = true;
  sent_ = wqe.first;
  qp_.post_send({.opcode = wqe.opcode}, wqe.length);
  send_until(wqe.first + 1, now);
}

void ShadowRequester::send_until(PsnPosition end, Time now) {
  while (sent_ < end && is_outstanding_ && !qp_.has_failed()) {
    const PsnPosition before = sent_;
    if (before > wqe_.first) acknowledge(before - 1, now);
    qp_.transmit(now, [&](const wire::Packet& request) {
      const PsnPosition position = wqe_.first + request.psn().since(wqe_.first_psn);
      sent_ = std::max(sent_, abi::is_rd_atomic(wqe_.opcode) ? wqe_.end : position + 1);
    });
    if (sent_ == before) return;
  }
}

void ShadowRequester::acknowledge(PsnPosition position, Time now) {
  qp_.receive(
      {.bth = {.opcode = {wire::Service::kRc, wire::Operation::kAcknowledge}, .psn = psn_at(position)}}, {},
      now);
  if (qp_.take_completion()) is_outstanding_ = false;
}

}  // namespace rocemu::replay
