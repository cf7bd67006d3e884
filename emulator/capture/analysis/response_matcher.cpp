#include "emulator/capture/analysis/response_matcher.hpp"

#include <algorithm>
#include <utility>

namespace rocemu::analysis {
namespace {

constexpr std::size_t kMaxEarlyResponses = 64;
/// After this many answers to captured requests, no request from before the capture is still outstanding.
constexpr std::uint64_t kResponsesToCatchUp = 4;
/// Once this many responses have preceded their requests, the capture is taken to be out of order throughout.
constexpr std::uint64_t kReorderedToTrust = 3;

/// One past the last request that a response proves the responder to have had. A sequence NAK names the first
/// request that it lacks.
PsnPosition received_end(const CapturedPacket& response, PsnPosition position) {
  return response.syndrome().is_sequence_nak() ? position : position + 1;
}

}  // namespace

// A capture that starts during a retry has not seen the requests further on, which the responder may have.
bool ResponseMatcher::may_predate_capture(const CapturedPacket& response, PsnPosition position) const {
  const PsnPosition high = requests_.high();
  if (flow_.cm_start_psn || position < high || wrong_psns_.jump_at_next() != nullptr) return false;
  if (high == 0) return true;
  const bool is_new_connection = msns_.has_offset()
                                     ? msns_.offset() == 0
                                     : response.shows_aeth() && !quality_.starts_late() &&
                                           response.headers.aeth.msn <= requests_.message_count().messages;
  return !is_new_connection && flow_.stats.ack_latency.count < kResponsesToCatchUp &&
         position - high < kLargestWindow;
}

void ResponseMatcher::match(const CapturedPacket& response, PsnPosition position) {
  if (catch_up_with(response, position)) {
    retry_early();
    refute_early(position);
    deliver(response, position);
  } else {
    early_.push_back({OwnedPacket{response}, requests_.high()});
    if (early_.size() > kMaxEarlyResponses) resolve_early();
  }
}

// Advances the requests as far as the response proves the responder to be. False if the response is early.
bool ResponseMatcher::catch_up_with(const CapturedPacket& response, PsnPosition position) {
  const PsnPosition end = received_end(response, position);
  while (requests_.next() < end) {
    const PsnJump* jump = wrong_psns_.jump_at_next();
    if (jump != nullptr && proves_wrong(*jump, response, position)) {
      wrong_psns_.blame_jump();
    } else if (end > requests_.high() || (jump != nullptr && !jump->is_bypassed && jump->position >= end)) {
      return false;
    } else {
      advance_towards(end, response);
    }
  }
  return true;
}

bool ResponseMatcher::proves_wrong(const PsnJump& jump, const CapturedPacket& response,
                                   PsnPosition position) const {
  if (jump.is_changed_repeat) return true;
  if (quality_.may_lack_requests()) return false;
  // The responses to a read start at the read's PSN. If they started earlier, the read had an earlier PSN.
  const bool is_mid_read =
      response.opcode().family() == wire::Family::kReadResponse && !response.opcode().starts_message();
  return jump.is_bypassed || (is_mid_read && position == jump.position && has_early_responses());
}

// Accepts one held request, or skips one gap.
void ResponseMatcher::advance_towards(PsnPosition end, const CapturedPacket& response) {
  if (requests_.held_at_next() != nullptr) {
    wrong_psns_.on_accepted(requests_.accept_held());
  } else {
    requests_.skip_uncaptured(end, response);
  }
}

void ResponseMatcher::deliver(const CapturedPacket& response, PsnPosition position) {
  LoggedRequest* request = requests_.log().find(position);
  const ResponseVerdict verdict = checker_.check(response, position, request);
  context_.notify(&Observer::on_response, ResponseEvent{.flow = flow_,
                                                        .packet = response,
                                                        .position = position,
                                                        .request = request,
                                                        .has_exact_msn = verdict.has_exact_msn,
                                                        .is_violation = verdict.is_violation});
  acks_.apply(response, position, request);
}

void ResponseMatcher::retry_early() {
  while (has_early_responses()) {
    const PsnPosition position = position_of(early_.front());
    if (!catch_up_with(*early_.front().packet, position)) return;
    EarlyResponse early = std::move(early_.front());
    early_.pop_front();

    const CapturedPacket& response = *early.packet;
    const LoggedRequest* request = requests_.log().find(position);
    const bool is_reordered = request != nullptr && request->frame > response.frame;
    // A response that does not fit its request has only happened to name a PSN that was sent later.
    if (is_reordered && reordered_.count < kReorderedToTrust &&
        !checker_.could_answer(response, position, *request)) {
      checker_.report_unsent(response, early.high);
      continue;
    }
    deliver(response, position);
    if (!is_reordered) continue;
    reordered_.add(response.frame);
    if (response.opcode().family() != wire::Family::kReadResponse) last_reordered_ = std::move(early);
  }
}

// Responses keep their order among themselves. So an early response was false if it is followed by the answer
// to its own request, or to an earlier request that had not been sent by then either.
void ResponseMatcher::refute_early(PsnPosition answered) {
  if (!has_early_responses() && !last_reordered_) return;
  const LoggedRequest* request = requests_.log().find(answered);
  if (request == nullptr) return;
  const auto report_if_refuted = [&](const EarlyResponse& early) {
    const bool is_refuted =
        position_of(early) >= answered && request->frame > early.packet->frame && !request->is_repeated;
    if (is_refuted) checker_.report_unsent(*early.packet, early.high);
    return is_refuted;
  };
  std::erase_if(early_, report_if_refuted);
  if (last_reordered_ && reordered_.count == 1 && report_if_refuted(*last_reordered_)) reordered_ = {};
  last_reordered_.reset();
}

void ResponseMatcher::resolve_early() {
  const PsnJump* jump = wrong_psns_.jump_at_next();
  if (has_early_responses() && jump != nullptr && !quality_.misses_packets() &&
      position_of(early_.front()) < requests_.next() + requests_.span_of(jump->packet)) {
    // The responder has answered the PSN that the jump should have had.
    wrong_psns_.blame_jump();
    retry_early();
  }
  if (!has_early_responses()) return;

  wrong_psns_.dismiss_jump();
  const std::deque<EarlyResponse> responses = std::exchange(early_, {});
  const auto falls_back = [&](const EarlyResponse& earlier, const EarlyResponse& later) {
    return position_of(later) <= position_of(earlier);
  };
  // Responses that go on steadily mean that the capture has stopped recording the requests.
  const bool advances_steadily = acks_.has_responses() && responses.size() > 1 &&
                                 std::ranges::adjacent_find(responses, falls_back) == responses.end();
  if (!quality_.may_lack_requests() && !advances_steadily &&
      !may_answer_missed_requests(*responses.front().packet)) {
    for (const EarlyResponse& early : responses) checker_.report_unsent(*early.packet, early.high);
    return;
  }
  const EarlyResponse& last = responses.back();
  const PsnPosition end = received_end(*last.packet, position_of(last));
  while (requests_.next() < end) advance_towards(end, *responses.front().packet);
  acks_.acknowledge_before(*last.packet, end);
}

// Whether the response is just what the next few requests would have drawn.
bool ResponseMatcher::may_answer_missed_requests(const CapturedPacket& response) const {
  const PsnPosition next = requests_.next();
  const PsnPosition missed = requests_.locate(response.psn()) + 1 - next;
  if (!response.shows_aeth()) return missed <= 2;
  const std::uint32_t new_messages =
      (response.headers.aeth.msn - msns_.offset() - requests_.message_count().messages) & wire::kMask24;
  if (response.syndrome().kind() != wire::SyndromeKind::kAck) return missed == 1 && new_messages == 0;
  const PsnPosition longest_message = requests_.messages().longest_message();
  if (new_messages > 0 && new_messages <= missed && missed <= new_messages * longest_message) return true;

  const RdmaMessage* message = requests_.messages().in_progress();
  if (message == nullptr) return false;
  if (message->family == wire::Family::kSend || !message->has_start) return new_messages <= 1;
  const PsnPosition left =
      message->first + wire::packets_for(message->headers.reth.length, requests_.mtu().bytes) - next;
  return new_messages == 0 ? missed < left : new_messages == 1 && missed == left;
}

void ResponseMatcher::report_reordered() const {
  if (reordered_.count == 0) return;
  context_.findings.add(
      Kind::kCaptureOrder, {flow_.partner, reordered_.first_frame},
      "the capture has this response before its request, and {} so in all. Its two directions were "
      "recorded out of step.",
      counted(reordered_.count, "response"));
}

}  // namespace rocemu::analysis
