#include "emulator/capture/analysis/qpn_reuse_detector.hpp"

#include "emulator/capture/analysis/request_log.hpp"

namespace rocemu::analysis {
namespace {

/// A retry may go back this far before the first request of a capture that starts late.
constexpr std::uint32_t kUnseenPast = 4096;

std::uint32_t form_of(const CapturedPacket& request) {
  const RequestFingerprint fingerprint = RequestFingerprint::of(request);
  return fingerprint.extensions_digest ^ (fingerprint.payload_size << 8U | fingerprint.opcode.raw());
}

}  // namespace

void QpnReuseDetector::Messages::note(const CapturedPacket& request) {
  if (!first_psn_) first_psn_ = request.psn();
  if (kept_ < opening_.size() && request.opcode().starts_message())
    opening_.at(kept_++) = {request.psn(), form_of(request)};
  if (request.opcode().ends_message()) ++count_;
}

bool QpnReuseDetector::Messages::contradicts(const CapturedPacket& request) const {
  const auto kept = std::span{opening_}.first(kept_);
  const auto found = std::ranges::find(kept, request.psn(), &Opening::psn);
  return found != kept.end() && found->form != form_of(request);
}

bool QpnReuseDetector::returns_to_start(const CapturedPacket& request) const {
  return messages_.first_psn() == request.psn() && breaks_sequence(request);
}

bool QpnReuseDetector::contradicts_opening(const CapturedPacket& request) const {
  return messages_.contradicts(request);
}

bool QpnReuseDetector::breaks_sequence(const CapturedPacket& request) const {
  const std::uint32_t step = request.psn().since(last_request_);
  return messages_.first_psn() && (step == 0 || step > last_span_) && request.opcode().starts_message();
}

bool QpnReuseDetector::may_have_used(wire::Psn psn, const QpnReuseDetector& partner) const {
  const wire::Psn first = messages_.first_psn().value_or(psn);
  const std::uint32_t past = partner.msn_ == messages_.count() ? 0 : kUnseenPast;
  return (psn + past).since(first) < used_end_.since(first) + past;
}

bool QpnReuseDetector::is_answered_by(const QpnReuseDetector& partner) const {
  return messages_.first_psn() && partner.answered_ && !partner.answered_->is_behind(last_request_);
}

bool QpnReuseDetector::has_new_peer(const CapturedPacket& packet, const QpnReuseDetector& partner) const {
  if (!port_ || port_ == packet.route.source_port || has_varied_port_ || partner.has_varied_port_)
    return false;
  if (packet.opcode().is_response())
    return partner.is_answered_by(*this) && partner.last_request_frame_ < last_response_frame_;
  if (!is_answered_by(partner) || !breaks_sequence(packet)) return false;
  if (returns_to_start(packet)) return messages_.count() > 1 || contradicts_opening(packet);
  return !may_have_used(packet.psn(), partner);
}

std::optional<QpnReuseDetector::Restart> QpnReuseDetector::note(const CapturedPacket& packet,
                                                                QpnReuseDetector* partner) {
  has_varied_port_ |= port_ && port_ != packet.route.source_port;
  port_ = packet.route.source_port;
  if (packet.opcode().is_response()) return note_response(packet, partner);
  note_request(packet, partner);
  return std::nullopt;
}

void QpnReuseDetector::note_request(const CapturedPacket& request, const QpnReuseDetector* partner) {
  if (breaks_sequence(request)) {
    candidate_.reset();
    if (partner != nullptr && is_answered_by(*partner)) {
      candidate_ = {.first = {request.frame, request.psn()},
                    .earlier_msn = partner->msn_,
                    .may_be_retry = may_have_used(request.psn(), *partner)};
    }
  }
  if (candidate_) {
    candidate_->messages.note(request);
    if (candidate_->first.psn == messages_.first_psn() && contradicts_opening(request)) {
      ++candidate_->contradictions;
      candidate_->may_be_retry = false;
    }
  }
  const bool is_read = request.opcode().family() == wire::Family::kReadRequest;
  last_span_ = is_read ? wire::packets_for(request.headers.reth.length, wire::kMinMtu) : 1;
  last_request_ = request.psn();
  last_request_frame_ = request.frame;
  if (const wire::Psn end = last_request_ + last_span_; !messages_.first_psn() || used_end_.is_behind(end))
    used_end_ = end;
  messages_.note(request);
}

std::optional<QpnReuseDetector::Restart> QpnReuseDetector::note_response(const CapturedPacket& response,
                                                                         QpnReuseDetector* partner) {
  const bool is_ack = response.syndrome().kind() == wire::SyndromeKind::kAck;
  answered_ = is_ack ? std::optional{response.psn()} : std::nullopt;
  last_response_frame_ = response.frame;
  if (!response.shows_aeth()) return std::nullopt;
  msn_ = response.headers.aeth.msn;
  if (partner == nullptr || !partner->candidate_) return std::nullopt;
  return partner->weigh(*partner->candidate_, response);
}

std::optional<QpnReuseDetector::Restart> QpnReuseDetector::weigh(RestartCandidate& candidate,
                                                                 const CapturedPacket& response) {
  const Restart first = candidate.first;
  const std::uint32_t msn = response.headers.aeth.msn;
  // One ACK for as many messages as before has the same MSN. It then takes more than one changed request.
  const bool counts_anew = (msn < candidate.earlier_msn || candidate.contradictions > 1) &&
                           msn <= candidate.messages.count() &&
                           response.syndrome().kind() == wire::SyndromeKind::kAck &&
                           response.psn().since(first.psn) < last_request_.since(first.psn) + last_span_;
  if (!counts_anew) {
    candidate_.reset();
    return std::nullopt;
  }
  if (candidate.may_be_retry) {
    if (response.opcode().family() != wire::Family::kAcknowledge) return std::nullopt;
    const std::optional<wire::Psn> earlier = std::exchange(candidate.last_ack, response.psn());
    if (!earlier || !earlier->is_behind(response.psn())) return std::nullopt;
  }
  messages_ = candidate.messages;
  used_end_ = last_request_ + last_span_;
  answered_.reset();
  candidate_.reset();
  return first;
}

}  // namespace rocemu::analysis
