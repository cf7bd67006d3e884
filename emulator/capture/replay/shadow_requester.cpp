#include "emulator/capture/replay/shadow_requester.hpp"

namespace rocemu::replay {

std::string ShadowRequester::feed(const std::deque<Work>& works, const Work& work,
                                  const analysis::ResponseEvent& response) {
  const CapturedPacket& packet = response.packet;
  if (!work.is_complete || (has_started_ && work.first < work_.first)) return {};

  // The response vouches for the sends and writes before its own.
  auto next = has_started_ ? std::ranges::upper_bound(works, work_.first, {}, &Work::first) : works.begin();
  for (; next != works.end() && next->first <= work.first; ++next) {
    if (is_outstanding_ && !abi::is_rd_atomic(work_.opcode)) {
      send_until(work_.end, packet.time);
      acknowledge(work_.end - 1, packet.time);
    }
    if (next->is_complete) post(*next, packet.time);
  }
  // Ours never asks for a read in parts, so it would not take the end of one.
  const bool ends_part = packet.opcode().family() == wire::Family::kReadResponse &&
                         packet.opcode().ends_message() && response.position + 1 < work.end &&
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

void ShadowRequester::post(const Work& work, Time now) {
  if (!has_started_ || is_outstanding_ || qp_.has_failed() || work.first != work_.end ||
      work.mtu != work_.mtu)
    qp_.restart({.psn = work.first_psn, .mtu = work.mtu});
  work_ = work;
  has_started_ = is_outstanding_ = true;
  sent_ = work.first;
  qp_.post_send({.opcode = work.opcode}, work.length);
  send_until(work.first + 1, now);
}

void ShadowRequester::send_until(PsnPosition end, Time now) {
  while (sent_ < end && is_outstanding_ && !qp_.has_failed()) {
    const PsnPosition before = sent_;
    if (before > work_.first) acknowledge(before - 1, now);
    qp_.transmit(now, [&](const wire::Packet& request) {
      const PsnPosition position = work_.first + request.psn().since(work_.first_psn);
      sent_ = std::max(sent_, abi::is_rd_atomic(work_.opcode) ? work_.end : position + 1);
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
