// Tells a request with a wrong PSN, or a changed one, from one that only follows a loss.
#include "emulator/capture/analysis/rc_checker.hpp"

namespace rocemu::analysis {
namespace {

constexpr PsnPosition kLongestLikelyGap = 64;

}  // namespace

void RcChannel::note_jump(const CapturedPacket& request, PsnPosition position, bool is_blamed) {
  const bool is_first = log_.newest() == nullptr && !flow_.agreed_psn;
  // A response that is already waiting shows that the expected request came before this one.
  if (cursor_ != next_ || !held_.empty() || !premature_.empty()) return;
  jump_ = {request, position, is_first ? next_ - span_of(request) : next_, false, is_blamed};
  jump_->packet.payload = {};
}

void RcChannel::weigh_jump(Jump& jump, PsnPosition position) {
  if (jump.is_bypassed) return;
  jump.is_bypassed = position == jump.expected + span_of(jump.packet);
  if (!jump.is_bypassed) return jump_.reset();
  cursor_ = position;
  if (jump.is_blamed) blame_jump();
}

Finding& RcChannel::blame_psn(const CapturedPacket& request, PsnPosition expected) {
  return findings_
      .add(Kind::kWrongPsn, {&flow_, request.frame}, "the {} from {} has the wrong PSN.",
           request.opcode().name(), flow_.sender)
      .contrast(describe(psn_at(expected)), describe(request.psn()));
}

// Its expected place is then passed over, so that the rest can still be checked.
void RcChannel::blame_jump(bool is_certain) {
  if (!jump_) return;
  const Jump jump = *jump_;
  jump_.reset();
  Finding& finding = blame_psn(jump.packet, jump.expected);
  if (!is_certain) note_doubt(finding);
  const auto held = held_.find(jump.position);
  if (held != held_.end() && held->second.packet.frame == jump.packet.frame &&
      (is_certain || !jump.is_bypassed))
    drop_held(held);
  if (cursor_ == jump.position + span_of(jump.packet)) cursor_ = jump.expected + span_of(jump.packet);
  if (jump.expected != next_) return;
  blamed_in_place_of_ = {next_, &finding};
  skip_to(next_ + span_of(jump.packet));
}

void RcChannel::note_doubt(Finding& finding) {
  finding.needs_complete_capture = true;
  if (has_unseen_past()) findings_.excuse(finding);
}

// Of two requests that differ under one PSN, the one that stood alone is wrong.
void RcChannel::compare_with_held(const CapturedPacket& request, PsnPosition position) {
  const auto held = held_.find(position);
  if (held == held_.end() || held->second.is_damaged || !held->second.packet.has_all_headers() ||
      !request.has_all_headers())
    return;
  const CapturedPacket& first = held->second.packet;
  const RequestLikeness likeness = RequestLikeness::of(first);
  const bool is_jump = jump_ && jump_->packet.frame == first.frame;
  const bool are_reads =
      first.opcode().family() == wire::Family::kReadRequest && request.opcode() == first.opcode();
  if (likeness.has_same_form(RequestLikeness::of(request)) || (are_reads && !is_jump)) {
    // The same PSN twice, and none for the packet before. If that one never comes, the first had it.
    if (is_jump && jump_->is_bypassed && jump_->expected == next_) drop_held(held);
  } else if (is_jump) {
    blame_jump(/*is_certain=*/true);
  } else if (const std::optional<PsnPosition> expected = held->second.alone_in_place_of) {
    blame_psn(first, *expected);
    drop_held(held);
  } else {
    blame_repeat(request, position, describe(likeness), first.frame);
  }
}

bool RcChannel::is_faithful_repeat(const CapturedPacket& request, PsnPosition position,
                                   const LoggedRequest& first) const {
  if (first.is_violation || (position != first.position && !mtu_.is_certain)) return true;
  if (first.lacks_headers || !request.has_all_headers())
    return first.span > 1 || request.opcode() == first.likeness.opcode;
  if (first.family() != wire::Family::kReadRequest)
    return first.likeness.has_same_form(RequestLikeness::of(request));
  // A read may be asked for again in parts.
  const std::uint64_t offset = static_cast<std::uint64_t>(position - first.position) * mtu_.bytes;
  const wire::Reth& part = request.headers.reth;
  return request.opcode() == first.likeness.opcode && part.rkey == first.target.rkey &&
         part.address == first.target.address + offset && offset + part.length <= first.target.length;
}

void RcChannel::blame_repeat(const CapturedPacket& request, PsnPosition position, const std::string& first,
                             std::uint64_t first_frame) {
  const std::string again = describe(RequestLikeness::of(request));
  const Place place{&flow_, request.frame, first_frame};
  if (position < passed_ && cursor_ == next_ && request.opcode().family() != wire::Family::kReadRequest) {
    findings_
        .add(Kind::kWrongPsn, place, "{} sends a new {} with the PSN that frame {} has used.", flow_.sender,
             request.opcode().name(), first_frame)
        .contrast(describe(psn_at(next_)), describe(request.psn()));
    return;
  }
  findings_
      .add(Kind::kChangedRetransmission, place, "{} sends PSN {} again, and it is not what frame {} had.",
           flow_.sender, request.psn(), first_frame)
      .contrast(fmt::format("the same {}, or PSN {}", first, psn_at(high())),
                again == first ? "another address, key, length or operand" : again);
}

// One request stands beyond all the others, which have all been answered, and the requester has not gone on
// to it.
void RcChannel::blame_leftover(Time end) {
  if (held_.size() != 1 || !has_answers_ || passed_ != next_ || cursor_ != next_) return;
  const auto& [position, held] = *held_.begin();
  const bool had_time = end - last_answer_time_ >= retries_.patience();
  if (!held.alone_in_place_of || position == next_ || (!had_time && position - next_ < kLongestLikelyGap))
    return;
  note_doubt(blame_psn(held.packet, *held.alone_in_place_of));
  drop_held(held_.begin());
}

}  // namespace rocemu::analysis
