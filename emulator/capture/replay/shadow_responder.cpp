#include "emulator/capture/replay/shadow_responder.hpp"

namespace rocemu::replay {
namespace {

using analysis::RequestEvent;
using wire::Family;

abi::SendOpcode send_opcode_of(wire::Opcode last) {
  using enum abi::SendOpcode;
  const bool has_immediate = last.has(wire::Extension::kImmediate);
  if (last.family() == Family::kSend) return has_immediate ? kSendWithImmediate : kSend;
  if (last.family() == Family::kWrite) return has_immediate ? kWriteWithImmediate : kWrite;
  switch (last.operation()) {
    case wire::Operation::kCompareSwap: return kCompareSwap;
    case wire::Operation::kFetchAdd: return kFetchAdd;
    case wire::Operation::kMaskedCompareSwap: return kMaskedCompareSwap;
    case wire::Operation::kMaskedFetchAdd: return kMaskedFetchAdd;
    case wire::Operation::kFlush: return kFlush;
    case wire::Operation::kAtomicWrite: return kAtomicWrite;
    default: return kRead;
  }
}

}  // namespace

ShadowResponder::ShadowResponder(const Flow& flow, BareDevice& device, HostMemory& memory,
                                 const OnAnswer& on_answer)
    : flow_{flow},
      device_{device},
      memory_{memory},
      on_answer_{on_answer},
      qp_{device, flow.is_reliable() ? abi::QpType::kRc : abi::QpType::kUc, device.target_pd} {}

const CapturedWqe* ShadowResponder::wqe_at(PsnPosition position) const {
  const auto found = std::ranges::upper_bound(wqes_, position, {}, &CapturedWqe::end);
  return found != wqes_.end() && found->first <= position ? &*found : nullptr;
}

bool ShadowResponder::feed(const RequestEvent& request) {
  const CapturedPacket& packet = request.packet;
  const bool is_next = request.order == RequestEvent::Order::kNext;
  if (is_next && !packet.has_all_headers()) lose_step();
  if (is_next && packet.has_all_headers() && packet.opcode().starts_message()) start_wqe(request);
  if (!is_in_step_ || !packet.has_all_headers() || request.position < run_start_ ||
      (!is_next && request.is_violation)) {
    if (is_next && packet.opcode().family() != Family::kSend) memory_.forget_all(flow_);
    return false;
  }

  CapturedWqe* wqe = is_next && flow_.is_reliable() && !wqes_.empty() ? &wqes_.back() : nullptr;
  if (is_next) next_ = request.message->end;
  if (wqe != nullptr) {
    wqe->end = next_;
    wqe->opcode = send_opcode_of(packet.opcode());
    wqe->length = static_cast<std::uint32_t>(request.message->length);
    wqe->is_complete = packet.opcode().ends_message() && !request.is_violation;
  }
  execute(request, wqe);
  if (qp_.has_failed()) lose_step();
  return true;
}

void ShadowResponder::resize(const analysis::LoggedRequest& read) {
  lose_step();
  if (wqes_.empty() || wqes_.back().first != read.position) return;
  wqes_.back().end = read.end();
  wqes_.back().mtu = flow_.mtu().bytes;
}

void ShadowResponder::start_wqe(const RequestEvent& request) {
  const std::uint32_t mtu = flow_.mtu().bytes;
  if (!expects(request.position) || mtu != mtu_) {
    const auto resources = static_cast<std::uint8_t>(flow_.has_rd_atomics ? abi::kMaxReadsAndAtomics : 1);
    qp_.restart({.psn = request.packet.psn(), .mtu = mtu, .responder_resources = resources});
    is_in_step_ = true;
    run_start_ = request.position;
    mtu_ = mtu;
    msn_ = 0;
    ++run_;
  }
  if (!flow_.is_reliable()) return;
  while (!wqes_.empty() && wqes_.front().end <= flow_.oldest_logged) wqes_.pop_front();
  wqes_.push_back({.first = request.position,
                   .first_psn = request.packet.psn(),
                   .mtu = mtu,
                   .run = run_,
                   .msn_before = msn_,
                   .atomic = request.packet.headers.atomic});
}

void ShadowResponder::execute(const RequestEvent& request, CapturedWqe* wqe) {
  const CapturedPacket& packet = request.packet;
  const Family family = packet.opcode().family();
  const wire::TransportHeaders& opening =
      request.message != nullptr ? request.message->headers : packet.headers;
  MemoryAccess access{&flow_, request.position, packet.frame, opening.reth.rkey | opening.atomic.rkey};
  access.is_known = family == Family::kAtomic
                        ? memory_.knows(access, opening.atomic.address, wire::kAtomicSize)
                        : flow_.is_reliable() && packet.has_all_payload();
  memory_.act_for(access);
  // A compare-and-swap may fail in our responder where it succeeded in the captured one.
  if (family == Family::kAtomic && wqe != nullptr && !access.is_known)
    memory_.write(opening.atomic.address,
                  std::array{Bytes{std::as_bytes(std::span{&opening.atomic.compare, 1})}});

  wire::TransportHeaders headers = for_engine(packet.headers);
  headers.reth.rkey = headers.atomic.rkey = device_.target_pd.key();
  // The captured responder may have acknowledged this message without AckReq, so ours must too.
  headers.bth.ack_request |= packet.opcode().ends_message();
  qp_.receive(headers, whole_payload(packet), packet.time);
  qp_.take_completion();
  if (family == Family::kReadRequest && !on_answer_) ask_only_for_last_response(headers, packet.time);

  qp_.transmit(packet.time, [&](const wire::Packet& answer) {
    if (on_answer_) on_answer_(answer, request);
    if (wqe == nullptr || !answer.opcode().has(wire::Extension::kAeth)) return;
    wqe->answer = answer.opcode().family();
    wqe->aeth = answer.headers.aeth;
    msn_ = wqe->aeth.msn;
    if (wqe->answer == Family::kAtomicAcknowledge && access.is_known)
      wqe->original = answer.headers.atomic_ack.original;
  });
}

// One small request can ask for 2 GiB. A duplicate replaces the response that is due, so this one saves
// building it.
void ShadowResponder::ask_only_for_last_response(wire::TransportHeaders headers, Time now) {
  const std::uint32_t skipped = wire::packets_for(headers.reth.length, mtu_) - 1;
  if (skipped == 0 || qp_.has_failed()) return;
  headers.bth.psn = headers.bth.psn + skipped;
  headers.reth.address += std::uint64_t{skipped} * mtu_;
  headers.reth.length -= skipped * mtu_;
  qp_.receive(headers, {}, now);
}

}  // namespace rocemu::replay
