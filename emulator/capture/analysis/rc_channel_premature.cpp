// Responses to requests that the capture has not shown: it has missed those, has them later, or the responder
// errs.
#include "emulator/capture/analysis/rc_checker.hpp"

namespace rocemu::analysis {
namespace {

/// After this many answers to requests that the capture has, those from before it are done with.
constexpr std::uint64_t kAnswersToCatchUp = 4;
/// Once this many responses have come ahead of their requests, that is how the capture is.
constexpr std::uint64_t kOvertakenByHabit = 3;

}  // namespace

// A capture that starts during a retry has not seen the requests further on, which the responder may have.
bool RcChannel::may_be_from_before_capture(const CapturedPacket& response, PsnPosition position) const {
  if (flow_.agreed_psn || position < high() || (jump_ && jump_->expected == next_)) return false;
  if (high() == 0) return true;
  const bool is_fresh = msns_.has_offset() ? msns_.offset() == 0
                                           : response.shows_aeth() &&
                                                 response.headers.aeth.msn <= message_count_ && !starts_late_;
  return !is_fresh && flow_.tally.ack_latency.count < kAnswersToCatchUp && position - high() < kLargestWindow;
}

// A response vouches for all requests up to its own. False if the capture has not shown those yet.
bool RcChannel::admit(const CapturedPacket& response, PsnPosition position) {
  const PsnPosition end = response.syndrome().is_sequence_nak() ? position : position + 1;
  while (next_ < end) {
    const bool is_in_doubt = jump_ && jump_->expected == next_;
    if (is_in_doubt && refutes(*jump_, response, position)) {
      blame_jump();
    } else if (end > high() || (is_in_doubt && !jump_->is_bypassed && jump_->position >= end)) {
      return false;
    } else {
      vouch_for_next(end, response);
    }
  }
  return true;
}

bool RcChannel::refutes(const Jump& jump, const CapturedPacket& response, PsnPosition position) const {
  if (jump.is_blamed) return true;
  if (surroundings_.misses_packets || has_unseen_past()) return false;
  // The response to a read starts at its PSN, and this one has started earlier.
  const bool is_mid_read =
      response.opcode().family() == wire::Family::kReadResponse && !response.opcode().starts_message();
  return jump.is_bypassed || (is_mid_read && position == jump.position && !premature_.empty());
}

// Takes one step towards `end`, up to which the responder has shown that it has the requests.
void RcChannel::vouch_for_next(PsnPosition end, const CapturedPacket& response) {
  Held* after = held_.empty() ? nullptr : &held_.begin()->second;
  const PsnPosition gap_end = after != nullptr ? held_.begin()->first : end;
  if (gap_end == next_) return accept_held();
  if (after == nullptr || !std::exchange(after->is_gap_reported, true)) {
    findings_.add(
        Kind::kCaptureGap, {&flow_, after != nullptr ? after->packet.frame : response.frame, response.frame},
        "{} not in the capture, though frame {} shows that {} had got that far. The capture has missed "
        "packets from {}.",
        psns_are(psn_at(next_), gap_end - next_), response.frame, flow_.receiver, flow_.sender);
  }
  surroundings_.misses_packets = true;
  skip_to(std::min(gap_end, end));
}

void RcChannel::retry_premature() {
  while (!premature_.empty()) {
    const PsnPosition position = locate(premature_.front().packet.psn());
    if (!admit(premature_.front().packet, position)) return;
    Premature premature = std::move(premature_.front());
    premature_.pop_front();

    const CapturedPacket& response = premature.packet;
    const LoggedRequest* request = log_.find(position);
    const bool is_overtaken = request != nullptr && request->frame > response.frame;
    if (is_overtaken && overtaken_.count < kOvertakenByHabit && !fits(response, position, *request)) {
      blame_unsent(response, premature.high);
      continue;
    }
    judge(response, position);
    if (!is_overtaken) continue;
    overtaken_.add(response.frame);
    if (response.opcode().family() != wire::Family::kReadResponse) last_overtaken_ = std::move(premature);
  }
}

// Then the capture has the two out of order. Otherwise the response has only happened to name a later PSN.
bool RcChannel::fits(const CapturedPacket& response, PsnPosition position,
                     const LoggedRequest& request) const {
  const bool was_asked_for = request.ack_request || request.likeness.opcode.ends_message() ||
                             response.syndrome().kind() != wire::SyndromeKind::kAck;
  const std::optional<MsnJudge::Claim> claim = claim_of(response, position);
  return was_asked_for &&
         (!claim || claim->fits(msns_.offset()) || (!msns_.has_offset() && claim->msn > claim->most));
}

// Responses keep their order among themselves. So one that stood ahead of its request was false if the answer
// to that request, or to an earlier one that was also still to be sent, comes after it.
void RcChannel::refute_premature(PsnPosition answered) {
  const LoggedRequest* request = log_.find(answered);
  if (request == nullptr) return;
  const auto is_refuted = [&](const Premature& premature) {
    const bool refuted = locate(premature.packet.psn()) >= answered &&
                         request->frame > premature.packet.frame && !request->is_repeated;
    if (refuted) blame_unsent(premature.packet, premature.high);
    return refuted;
  };
  std::erase_if(premature_, is_refuted);
  if (last_overtaken_ && overtaken_.count == 1 && is_refuted(*last_overtaken_)) overtaken_ = {};
  last_overtaken_.reset();
}

// No later request is going to explain them.
void RcChannel::settle_premature() {
  const auto answers_jump = [&] {
    return jump_ && jump_->expected == next_ &&
           locate(premature_.front().packet.psn()) < next_ + span_of(jump_->packet);
  };
  if (!premature_.empty() && answers_jump() && !surroundings_.misses_packets) {
    blame_jump();
    retry_premature();
  }
  if (premature_.empty()) return;

  jump_.reset();
  const std::deque<Premature> responses = std::exchange(premature_, {});
  const auto falls_back = [&](const Premature& earlier, const Premature& later) {
    return locate(later.packet.psn()) <= locate(earlier.packet.psn());
  };
  const bool goes_on = has_answers_ && responses.size() > 1 &&
                       std::ranges::adjacent_find(responses, falls_back) == responses.end();
  if (!surroundings_.misses_packets && !has_unseen_past() && !goes_on &&
      !may_answer_missed_requests(responses.front().packet)) {
    for (const Premature& premature : responses) blame_unsent(premature.packet, premature.high);
    return;
  }
  const CapturedPacket& last = responses.back().packet;
  const PsnPosition end = locate(last.psn()) + (last.syndrome().is_sequence_nak() ? 0 : 1);
  while (next_ < end) vouch_for_next(end, responses.front().packet);
  pass_before(last, end);
}

// Whether the response is just what the next few requests would have brought.
bool RcChannel::may_answer_missed_requests(const CapturedPacket& response) const {
  const PsnPosition missed = locate(response.psn()) + 1 - next_;
  if (!response.shows_aeth()) return missed <= 2;
  const std::uint32_t new_messages =
      (response.headers.aeth.msn - msns_.offset() - message_count_) & wire::kMask24;
  if (response.syndrome().kind() != wire::SyndromeKind::kAck) return missed == 1 && new_messages == 0;
  if (new_messages > 0 && new_messages <= missed && missed <= new_messages * PsnPosition{longest_message_})
    return true;

  const RdmaMessage* message = messages_.in_progress();
  if (message == nullptr) return false;
  if (message->family == wire::Family::kSend || !message->has_start) return new_messages <= 1;
  const PsnPosition left =
      message->first + wire::packets_for(message->headers.reth.length, mtu_.bytes) - next_;
  return new_messages == 0 ? missed < left : new_messages == 1 && missed == left;
}

void RcChannel::blame_unsent(const CapturedPacket& response, PsnPosition high) {
  const bool is_ack = response.syndrome().kind() == wire::SyndromeKind::kAck;
  const bool has_done_nothing = response.shows_aeth() && response.headers.aeth.msn == 0 && !has_answers_;
  Finding& finding = blame_responder(
      is_ack ? Kind::kUnsentAcknowledged : Kind::kWrongPsn, response.frame, 0,
      fmt::format(
          "{} {} PSN {}, which {} has not sent.{}", flow_.receiver,
          is_ack ? "acknowledges" : "sends a NAK for", response.psn(), flow_.sender,
          has_done_nothing ? " It has taken no message yet: do the two ends' first PSNs differ?" : ""));
  if (std::abs(locate(response.psn()) - high) < kLargestWindow) note_doubt(finding);
  const PsnPosition lowest = std::min(passed_, high - 1);
  const std::string sent = lowest + 1 == high
                               ? fmt::format("PSN {}", psn_at(lowest))
                               : fmt::format("a PSN from {} to {}", psn_at(lowest), psn_at(high - 1));
  finding.contrast(high == 0 ? "no response yet" : sent, describe(response.psn()));
}

}  // namespace rocemu::analysis
