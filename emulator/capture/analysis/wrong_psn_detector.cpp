#include "emulator/capture/analysis/wrong_psn_detector.hpp"

#include <utility>

#include "wire/format.hpp"

namespace rocemu::analysis {
namespace {

/// A loss seldom takes more packets in a row than this.
constexpr PsnPosition kLongestLikelyGap = 64;

}  // namespace

void WrongPsnDetector::on_request(const CapturedPacket& request, PsnPosition position) {
  if (jump_) weigh_jump(*jump_, position);
  if (const HeldRequest* held = requests_.held().find(position)) compare_with_held(request, *held);
}

void WrongPsnDetector::weigh_jump(PsnJump& jump, PsnPosition position) {
  if (jump.is_bypassed) return;
  jump.is_bypassed = position == jump.expected + requests_.span_of(jump.packet);
  if (!jump.is_bypassed) return dismiss_jump();
  requests_.move_cursor(position);
  if (jump.is_changed_repeat) blame_jump();
}

// If two different requests have one PSN, the one that was isolated is wrong.
void WrongPsnDetector::compare_with_held(const CapturedPacket& request, const HeldRequest& held) {
  const CapturedPacket& first = *held.packet;
  if (held.is_damaged || !first.has_all_headers() || !request.has_all_headers()) return;
  const RequestFingerprint fingerprint = RequestFingerprint::of(first);
  const bool is_jump = jump_ && jump_->packet.frame == first.frame;
  const bool are_reads =
      first.opcode().family() == wire::Family::kReadRequest && request.opcode() == first.opcode();
  if (fingerprint.has_same_form(RequestFingerprint::of(request)) || (are_reads && !is_jump)) {
    // This PSN has come twice, and the expected one not at all. Unless that still comes, the jump was it.
    if (is_jump && jump_->is_bypassed && jump_at_next() != nullptr) requests_.held().erase(held.position);
  } else if (is_jump) {
    report_jump(/*is_certain=*/true);
  } else if (held.isolated_in_place_of) {
    report_wrong_psn(first, *held.isolated_in_place_of);
    requests_.held().erase(held.position);
  } else {
    report_changed_repeat(request, held.position, describe(fingerprint), first.frame);
  }
}

bool WrongPsnDetector::check_repeat(const CapturedPacket& request, PsnPosition position,
                                    const LoggedRequest* first) {
  const bool is_unchanged = first == nullptr || first->is_repeated_by(request, position, requests_.mtu());
  if (!is_unchanged) report_changed_repeat(request, position, describe(first->fingerprint), first->frame);
  // The skipped request has come after all, so the jump did not stand in for it.
  if (last_skipped_ && last_skipped_->position == position) findings_.downgrade(*last_skipped_->finding);
  return is_unchanged;
}

void WrongPsnDetector::on_response(const CapturedPacket& response, PsnPosition position) {
  if (!jump_ || jump_->is_bypassed) return;
  // A sequence NAK, or the answer to a duplicate, shows that the responder saw the same jump as the capture.
  const bool answers_duplicate = position == jump_->position && position < acks_.acknowledged();
  if (response.syndrome().is_sequence_nak() || answers_duplicate) dismiss_jump();
}

void WrongPsnDetector::on_accepted(PsnPosition position) {
  if (jump_ && jump_->position == position) dismiss_jump();
}

void WrongPsnDetector::suspect(const CapturedPacket& request, PsnPosition position, bool is_changed_repeat) {
  const PsnPosition next = requests_.next();
  if (requests_.cursor() != next || !requests_.held().empty()) return;
  jump_ = {.packet = request,
           .position = position,
           .expected = requests_.has_started() ? next : next - requests_.span_of(request),
           .is_changed_repeat = is_changed_repeat};
  jump_->packet.payload = {};
}

// The jump's expected position is skipped, so that the requests after it can still be checked.
void WrongPsnDetector::report_jump(bool is_certain) {
  const std::optional<PsnJump> jump = std::exchange(jump_, std::nullopt);
  if (!jump) return;
  Finding& finding = report_wrong_psn(jump->packet, jump->expected);
  if (!is_certain) quality_.mark_inconclusive(finding);

  const HeldRequest* held = requests_.held().find(jump->position);
  if (held != nullptr && held->packet->frame == jump->packet.frame && (is_certain || !jump->is_bypassed))
    requests_.held().erase(jump->position);
  const std::uint32_t span = requests_.span_of(jump->packet);
  if (requests_.cursor() == jump->position + span) requests_.move_cursor(jump->expected + span);
  if (jump->expected != requests_.next()) return;
  last_skipped_ = {jump->expected, &finding};
  requests_.skip_to(jump->expected + span);
}

Finding& WrongPsnDetector::report_wrong_psn(const CapturedPacket& request, PsnPosition expected) {
  return findings_
      .add(Kind::kWrongPsn, {&flow_, request.frame}, "the {} from {} has the wrong PSN.",
           request.opcode().name(), flow_.sender)
      .expected_and_seen(describe(requests_.psn_at(expected)), describe(request.psn()));
}

void WrongPsnDetector::report_changed_repeat(const CapturedPacket& request, PsnPosition position,
                                             const std::string& first, std::uint64_t first_frame) {
  const FindingLocation location{&flow_, request.frame, first_frame};
  // A requester has no reason to go back to a request that has been acknowledged, so this one is new.
  if (position < acks_.acknowledged() && requests_.cursor() == requests_.next() &&
      request.opcode().family() != wire::Family::kReadRequest) {
    findings_
        .add(Kind::kWrongPsn, location, "{} sends a new {} with the PSN that frame {} has used.",
             flow_.sender, request.opcode().name(), first_frame)
        .expected_and_seen(describe(requests_.psn_at(requests_.next())), describe(request.psn()));
    return;
  }
  const std::string again = describe(RequestFingerprint::of(request));
  findings_
      .add(Kind::kChangedRetransmission, location, "{} sends PSN {} again, and it is not what frame {} had.",
           flow_.sender, request.psn(), first_frame)
      .expected_and_seen(fmt::format("the same {}, or PSN {}", first, requests_.psn_at(requests_.high())),
                         again == first ? "another address, key, length or operand" : again);
}

// All the other requests have been answered, and the requester has not gone on towards this one.
void WrongPsnDetector::blame_leftover(Time end, Time max_response_delay) {
  const PsnPosition next = requests_.next();
  const std::optional<Time> idle_since = acks_.idle_since();
  if (requests_.held().size() != 1 || !idle_since || requests_.cursor() != next) return;
  const HeldRequest& held = *requests_.held().first();
  const bool had_time = end - *idle_since >= max_response_delay;
  if (!held.isolated_in_place_of || held.position == next ||
      (!had_time && held.position - next < kLongestLikelyGap))
    return;
  quality_.mark_inconclusive(report_wrong_psn(*held.packet, *held.isolated_in_place_of));
  requests_.held().erase(held.position);
}

}  // namespace rocemu::analysis
