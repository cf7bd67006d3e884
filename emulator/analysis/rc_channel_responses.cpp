// Holds an RC channel's responses against its requests.
#include "emulator/analysis/rc_channel.hpp"

namespace rocemu::analysis {
namespace {

using wire::Family;
using wire::SyndromeKind;

constexpr std::size_t kMostPremature = 64;
constexpr std::uint32_t kAnyNumber = wire::Psn::kHalfSpace / 2;

/// After this many answers to requests that the capture has, those from before it are done with.
constexpr std::uint64_t kAnswersToCatchUp = 4;
/// Once this many responses have come ahead of their requests, that is how the capture is.
constexpr std::uint64_t kOvertakenByHabit = 3;

SyndromeKind syndrome_kind(const Sighting& response) { return response.headers.aeth.syndrome.kind(); }

bool is_sequence_nak(const Sighting& response) {
  return response.headers.aeth.syndrome == wire::Syndrome::nak(wire::NakCode::kSequenceError);
}

bool is_fatal_nak(const Sighting& response) {
  return syndrome_kind(response) == SyndromeKind::kNak && !is_sequence_nak(response);
}

}  // namespace

Marks RcChannel::on_response(const Sighting& response) {
  if (!mtu_.is_certain) mtu_ = flow_.mtu();
  const Position position = locate(response.psn());
  if (may_be_from_before_capture(response, position)) {
    starts_late_ = true;
    return {.position = position};
  }
  if (response.opcode().family() == Family::kReadResponse) extend_unsized_read(position + 1);
  // Either shows that the responder has had the jump as it is.
  if (jump_ && !jump_->is_bypassed &&
      (is_sequence_nak(response) || (position == jump_->position && position < passed_)))
    jump_.reset();

  if (admit(response, position)) {
    retry_premature();
    refute_premature(position);
    judge(response, position);
  } else {
    premature_.push_back({Kept{response}, high()});
    if (premature_.size() > kMostPremature) settle_premature();
  }
  return {.position = position};
}

// A capture that starts during a retry has not seen the requests further on, which the responder may have.
bool RcChannel::may_be_from_before_capture(const Sighting& response, Position position) const {
  if (flow_.agreed_psn || position < high() || (jump_ && jump_->expected == next_)) return false;
  if (high() == 0) return true;
  const bool is_fresh = msns_.has_offset() ? msns_.offset() == 0
                                           : response.shows_aeth() &&
                                                 response.headers.aeth.msn <= message_count_ && !starts_late_;
  return !is_fresh && flow_.tally.ack_latency.count < kAnswersToCatchUp && position - high() < kLargestWindow;
}

// A response vouches for all requests up to its own. False if the capture has not shown those yet.
bool RcChannel::admit(const Sighting& response, Position position) {
  const Position end = is_sequence_nak(response) ? position : position + 1;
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

bool RcChannel::refutes(const Jump& jump, const Sighting& response, Position position) const {
  if (jump.is_blamed) return true;
  if (surroundings_.misses_packets || has_unseen_past()) return false;
  // The response to a read starts at its PSN, and this one has started earlier.
  const bool is_mid_read =
      response.opcode().family() == Family::kReadResponse && !response.opcode().starts_message();
  return jump.is_bypassed || (is_mid_read && position == jump.position && !premature_.empty());
}

// Takes one step towards `end`, up to which the responder has shown that it has the requests.
void RcChannel::vouch_for_next(Position end, const Sighting& response) {
  Held* after = held_.empty() ? nullptr : &held_.begin()->second;
  const Position gap_end = after != nullptr ? held_.begin()->first : end;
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
    const Position position = locate(premature_.front().packet.psn());
    if (!admit(premature_.front().packet, position)) return;
    Premature premature = std::move(premature_.front());
    premature_.pop_front();

    const Sighting& response = premature.packet;
    const LoggedRequest* request = log_.find(position);
    const bool is_overtaken = request != nullptr && request->frame > response.frame;
    if (is_overtaken && overtaken_.count < kOvertakenByHabit && !fits(response, position, *request)) {
      blame_unsent(response, premature.high);
      continue;
    }
    judge(response, position);
    if (!is_overtaken) continue;
    overtaken_.add(response.frame);
    if (response.opcode().family() != Family::kReadResponse) last_overtaken_ = std::move(premature);
  }
}

// Then the capture has the two out of order. Otherwise the response has only happened to name a later PSN.
bool RcChannel::fits(const Sighting& response, Position position, const LoggedRequest& request) const {
  const bool was_asked_for = request.ack_request || request.likeness.opcode.ends_message() ||
                             syndrome_kind(response) != SyndromeKind::kAck;
  const std::optional<MsnJudge::Claim> claim = claim_of(response, position);
  return was_asked_for &&
         (!claim || claim->fits(msns_.offset()) || (!msns_.has_offset() && claim->msn > claim->most));
}

// Responses keep their order among themselves. So one that stood ahead of its request was false if the answer
// to that request, or to an earlier one that was also still to be sent, comes after it.
void RcChannel::refute_premature(Position answered) {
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
  const Sighting& last = responses.back().packet;
  const Position end = locate(last.psn()) + (is_sequence_nak(last) ? 0 : 1);
  while (next_ < end) vouch_for_next(end, responses.front().packet);
  pass_before(last, end);
}

// Whether the response is just what the next few requests would have brought.
bool RcChannel::may_answer_missed_requests(const Sighting& response) const {
  const Position missed = locate(response.psn()) + 1 - next_;
  if (!response.shows_aeth()) return missed <= 2;
  const std::uint32_t new_messages =
      (response.headers.aeth.msn - msns_.offset() - message_count_) & wire::kMask24;
  if (syndrome_kind(response) != SyndromeKind::kAck) return missed == 1 && new_messages == 0;
  if (new_messages > 0 && new_messages <= missed && missed <= new_messages * Position{longest_message_})
    return true;

  const Message* message = messages_.in_progress();
  if (message == nullptr) return false;
  if (message->family == Family::kSend || !message->has_start) return new_messages <= 1;
  const Position left = message->first + wire::packets_for(message->headers.reth.length, mtu_.bytes) - next_;
  return new_messages == 0 ? missed < left : new_messages == 1 && missed == left;
}

void RcChannel::blame_unsent(const Sighting& response, Position high) {
  const bool is_ack = syndrome_kind(response) == SyndromeKind::kAck;
  const bool has_done_nothing = response.shows_aeth() && response.headers.aeth.msn == 0 && !has_answers_;
  Finding& finding = blame_responder(
      is_ack ? Kind::kUnsentAcknowledged : Kind::kWrongPsn, response.frame, 0,
      fmt::format(
          "{} {} PSN {}, which {} has not sent.{}", flow_.receiver,
          is_ack ? "acknowledges" : "sends a NAK for", response.psn(), flow_.sender,
          has_done_nothing ? " It has taken no message yet: do the two ends' first PSNs differ?" : ""));
  if (std::abs(locate(response.psn()) - high) < kLargestWindow) note_doubt(finding);
  const Position lowest = std::min(passed_, high - 1);
  const std::string sent = lowest + 1 == high
                               ? fmt::format("PSN {}", psn_at(lowest))
                               : fmt::format("a PSN from {} to {}", psn_at(lowest), psn_at(high - 1));
  finding.contrast(high == 0 ? "no response yet" : sent, describe(response.psn()));
}

// Whether a response of this kind can have this PSN at all.
bool RcChannel::check_place(const Sighting& response, Position position, const LoggedRequest* request) {
  const Family family = response.opcode().family();
  // A QP may announce its credits with the PSN before its first.
  const bool is_before_start =
      position < (family == Family::kAcknowledge && !is_sequence_nak(response) ? -1 : 0);
  const bool counts_from_start =
      flow_.agreed_psn || (msns_.has_offset() && msns_.offset() == 0 && stretch_ == 0 && !starts_late_);
  if (is_before_start && (counts_from_start || position < -kLargestWindow)) {
    blame_unsent(response, high());
    return false;
  }
  if (request == nullptr || request->is_violation) return true;

  if (is_fatal_nak(response) && position < passed_ && !request->is_fetch()) {
    blame_responder(Kind::kWrongPsn, response.frame, request->frame,
                    fmt::format("{} refuses the {} of frame {}, which it has already acknowledged.",
                                flow_.receiver, request->likeness.opcode.name(), request->frame))
        .contrast(fmt::format("PSN {} or a later one", psn_at(passed_)), describe(response.psn()));
    return false;
  }
  if (family == Family::kAcknowledge || family == request->answer() || request->lacks_headers) return true;
  blame_responder(
      Kind::kBadOpcode, response.frame, request->frame,
      fmt::format("{} answers the {} of frame {} with the wrong kind of response, or has the wrong PSN.",
                  flow_.receiver, request->likeness.opcode.name(), request->frame))
      .contrast(describe(request->answer()), response.opcode().name());
  return false;
}

void RcChannel::judge(const Sighting& response, Position position) {
  const Family family = response.opcode().family();
  LoggedRequest* request = log_.find(position);
  const bool is_fetched =
      request != nullptr && request->is_fetch() && family == request->answer() && !request->is_violation;
  bool is_sound = check_place(response, position, request);
  if (is_sound && is_fetched && family == Family::kReadResponse)
    is_sound = check_read_response(response, position, *request);

  const std::optional<MsnJudge::Claim> claim = is_sound ? claim_of(response, position) : std::nullopt;
  const bool is_exact = claim && claim->least == claim->most;
  if (claim && !msns_.judge(*claim) && is_exact) is_sound = false;
  // With a wrong MSN it may be the PSN that is wrong, and the value then belongs to another request.
  if (is_fetched && family == Family::kAtomicAcknowledge && (is_sound || request->atomic_result_frame != 0))
    is_sound = check_atomic_result(response, *request) && is_sound;

  surroundings_.tell(&Observer::on_response, ResponseEvent{.flow = flow_,
                                                           .packet = response,
                                                           .position = position,
                                                           .request = request,
                                                           .has_exact_msn = is_exact && is_sound,
                                                           .is_violation = !is_sound});
  take_effect(response, position, is_fetched ? request : nullptr);
}

void RcChannel::take_effect(const Sighting& response, Position position, LoggedRequest* fetch) {
  if (position < 0) return;
  const SyndromeKind kind = syndrome_kind(response);
  const LoggedRequest* request = log_.find(position);
  const bool is_news = position >= passed_ && kind == SyndromeKind::kAck && request != nullptr &&
                       request->position == position && !request->is_repeated &&
                       request->frame < response.frame;
  if (is_news && response.time >= request->time) flow_.tally.ack_latency.add(response.time - request->time);
  has_answers_ = true;

  last_answer_time_ = response.time;

  pass_before(response, kind == SyndromeKind::kAck && fetch == nullptr ? position + 1 : position);
  if (fetch != nullptr) take_fetched(response, position, *fetch);
  if (kind == SyndromeKind::kReceiverNotReady) retries_.note_prompt(RetryTracker::Prompt::kRnrNak, response);
  if (is_sequence_nak(response)) retries_.note_prompt(RetryTracker::Prompt::kSequenceNak, response);
}

bool RcChannel::check_read_response(const Sighting& response, Position position, LoggedRequest& request) {
  if (request.lacks_headers) return true;
  const wire::Opcode opcode = response.opcode();
  const auto index = static_cast<std::uint32_t>(position - request.position);
  const bool is_last = index + 1 == request.span;
  // A read that is asked for again in part gets a response that starts and ends anywhere. The capture may
  // have missed that request, unless this response runs straight on from the one before.
  const bool may_be_resumed =
      request.is_repeated || index != request.responses || (index == 0 && request.starts_stretch);
  const bool starts_well = index == 0 ? opcode.starts_message() || request.starts_stretch
                                      : !opcode.starts_message() || may_be_resumed;
  const bool ends_well = is_last ? opcode.ends_message() : !opcode.ends_message() || request.is_repeated;
  const auto blame = [&](Kind kind, std::string_view flaw) -> Finding& {
    return blame_responder(kind, response.frame, request.frame,
                           fmt::format("response {} of {} to the read of frame {} has the wrong {}.",
                                       index + 1, request.span, request.frame, flaw));
  };
  // The first response would have shown the MTU. Without it, where this one belongs is a guess.
  if (index > 0 && !mtu_.is_certain && opcode.ends_message() && !opcode.starts_message() && !is_last)
    return false;
  if (!starts_well || !ends_well) {
    const wire::Position wanted = wire::position_in_message(index == 0, is_last);
    blame(Kind::kBadOpcode, "opcode or PSN")
        .contrast(wire::Opcode::for_data(wire::Service::kRc, Family::kReadResponse, wanted, false).name(),
                  opcode.name())
        .needs_complete_capture = index > 0 && ends_well;
    return false;
  }

  const std::uint32_t length = request.family() == Family::kReadRequest ? request.target.length : 0;
  const std::uint32_t size = is_last ? length - (index * mtu_.bytes) : mtu_.bytes;
  const bool may_end_part =
      request.is_repeated && opcode.ends_message() && !is_last && response.payload_size < size;
  if (response.payload_size != size && !may_end_part) {
    blame(Kind::kBadLength, "length").contrast(counted(size, "byte"), counted(response.payload_size, "byte"));
    return false;
  }
  if (request.is_repeated && !opcode.starts_message() && position == request.resumed_at &&
      position != last_response_ + 1 && !std::exchange(has_noted_middle_start_, true)) {
    findings_.add(Kind::kSoftRoce, {flow_.partner, response.frame},
                  "{} answers a resumed read starting with {}, as Linux soft-RoCE does.", flow_.receiver,
                  opcode.name());
  }
  return check_response_sequence(response, position, request);
}

// Two different responses under one PSN, where nothing was asked twice: the one that broke the sequence is
// wrong.
bool RcChannel::check_response_sequence(const Sighting& response, Position position,
                                        const LoggedRequest& request) {
  const Position previous = std::exchange(last_response_, position);
  const std::uint32_t previous_digest = std::exchange(last_response_digest_, response.payload_digest);
  if (request.is_repeated || request.has_last_response) return true;
  const auto blame = [&](const ResponseJump& jump) {
    blame_responder(Kind::kWrongPsn, jump.frame, request.frame,
                    fmt::format("a response from {} to the read of frame {} has the wrong PSN.",
                                flow_.receiver, request.frame))
        .contrast(describe(psn_at(jump.expected)), describe(psn_at(jump.position)));
  };

  const ResponseJump here{response.frame, position, previous + 1, response.payload_digest};
  if (response_jump_.frame != 0 && response_jump_.position == position) {
    if (response_jump_.payload_digest != response.payload_digest) blame(response_jump_);
    response_jump_ = {};
  } else if (position == previous && previous_digest != response.payload_digest) {
    blame(here);
    return false;
  } else if (position > here.expected && here.expected == request.position + request.responses) {
    response_jump_ = here;
  }
  return true;
}

bool RcChannel::check_atomic_result(const Sighting& response, LoggedRequest& request) {
  if (!response.has_all_headers()) return true;
  const std::uint64_t result = response.headers.atomic_ack.original;
  if (request.atomic_result_frame == 0) {
    request.atomic_result = result;
    request.atomic_result_frame = response.frame;
  }
  if (result == request.atomic_result) return true;
  blame_responder(
      Kind::kChangedAtomicResult, response.frame, request.atomic_result_frame,
      fmt::format(
          "{} answers the repeated {} at PSN {} with another value than at frame {}, so it has run it twice.",
          flow_.receiver, request.likeness.opcode.name(), response.psn(), request.atomic_result_frame))
      .contrast(fmt::format("{:#x}", request.atomic_result), fmt::format("{:#x}", result));
  return false;
}

std::optional<MsnJudge::Claim> RcChannel::claim_with_no_request(MsnJudge::Claim claim,
                                                                const Sighting& response,
                                                                Position position) const {
  if (is_sequence_nak(response) && position == next_ && !is_stretch_new_) {
    claim.least = claim.most = message_count_;
    return claim;
  }
  // From before the capture's first request, so it cannot count that one.
  const bool may_count_later =
      starts_late_ || (flow_.has_fetches && response.opcode().family() == Family::kAcknowledge);
  if (position >= 0 || stretch_ > 0 || may_count_later || is_fatal_nak(response)) return std::nullopt;
  claim.least = -kAnyNumber;
  // Unless that one asks for the rest of the same read.
  claim.most = response.opcode().ends_message() ? 0 : 1;
  return claim;
}

std::optional<MsnJudge::Claim> RcChannel::claim_of(const Sighting& response, Position position) const {
  if (!response.shows_aeth()) return std::nullopt;
  MsnJudge::Claim claim{.frame = response.frame, .psn = response.psn(), .msn = response.headers.aeth.msn};
  const LoggedRequest* request = log_.find(position);
  if (request == nullptr) return claim_with_no_request(claim, response, position);
  if (request->stretch != stretch_) return std::nullopt;

  const SyndromeKind kind = syndrome_kind(response);
  const wire::Opcode opcode = response.opcode();
  // A read may be counted before its first response or after it.
  claim.least =
      kind != SyndromeKind::kAck || !opcode.ends_message() ? request->messages_before() : request->messages;
  claim.most = kind != SyndromeKind::kAck ? claim.least : request->messages;

  // The answer to a duplicate, and the NAK for a failure that shows late, may count later messages too. The
  // network may make a duplicate behind the capture point.
  const bool is_fatal = is_fatal_nak(response);
  const bool is_plain = opcode.family() == Family::kAcknowledge;

  const bool may_answer_duplicate = request->is_repeated || has_unseen_past() ||
                                    (is_plain ? last_fetch_ > position || !held_.empty()
                                              : position < request->position + request->responses);
  if ((is_fatal && (request->is_fetch() || request->end() < high())) ||
      (kind == SyndromeKind::kAck && may_answer_duplicate))
    claim.most = surroundings_.misses_packets || has_unseen_past()
                     ? claim.least + kAnyNumber
                     : message_count_ + static_cast<std::uint32_t>(held_.size());
  return claim;
}

void RcChannel::take_fetched(const Sighting& response, Position position, LoggedRequest& request) {
  const Position wanted = request.position + request.responses;
  if (position == wanted) ++request.responses;
  if (position > wanted) report_missing_responses(response, request, position);
  if (!response.opcode().ends_message() || position + 1 != request.end()) return;
  if (!std::exchange(request.has_last_response, true))
    flow_.tally.confirmed_bytes +=
        request.family() == Family::kReadRequest ? request.target.length : wire::kAtomicSize;
  pass_before(response, request.end());
}

void RcChannel::pass_before(const Sighting& response, Position end) {
  passed_ = std::max(passed_, end);
  for (LoggedRequest* request = log_.first_open(); request != nullptr && request->end() <= end;
       request = log_.first_open()) {
    if (!request->is_fetch()) flow_.tally.confirmed_bytes += request->likeness.payload_size;
    if (request->is_fetch() && !request->has_last_response)
      report_missing_responses(response, *request, request->end());
    log_.pass_first_open();
  }
}

void RcChannel::report_missing_responses(const Sighting& response, LoggedRequest& request, Position end) {
  const Position first = request.position + request.responses;
  if (first >= end || request.is_violation || std::exchange(request.has_reported_gap, true)) return;
  ++flow_.tally.gaps;
  retries_.note_prompt(RetryTracker::Prompt::kMissingResponse, response);
  findings_.add(Kind::kResponseGap, {flow_.partner, response.frame, request.frame},
                "{} missing from the responses of {} to the {} of frame {}: lost before the capture point, "
                "or missed by the capture.",
                psns_are(psn_at(first), end - first), flow_.receiver, request.likeness.opcode.name(),
                request.frame);
}

void RcChannel::blame_msn(const MsnJudge::Claim& claim, std::uint32_t offset) {
  const std::uint32_t least = (claim.least + offset) & wire::kMask24;
  const std::uint32_t most = (claim.most + offset) & wire::kMask24;
  std::string expected =
      least == most ? fmt::format("MSN {}", most) : fmt::format("MSN {} to {}", least, most);
  if (claim.most - claim.least > wire::kMaxMtu) expected = fmt::format("an MSN of at most {}", most);
  blame_responder(
      Kind::kWrongMsn, claim.frame, 0,
      fmt::format("the MSN from {} does not fit the messages up to PSN {}, so one of the two is wrong.",
                  flow_.receiver, claim.psn))
      .contrast(expected, fmt::format("MSN {}", claim.msn))
      // It may answer a duplicate that the capture lacks, or so may the one that the offset is from.
      .needs_complete_capture =
      flow_.has_fetches && (offset != 0 || !wire::Psn{claim.msn}.is_behind(wire::Psn{most}));
}

Finding& RcChannel::blame_responder(Kind kind, std::uint64_t frame, std::uint64_t related_frame,
                                    const std::string& what) {
  if (flow_.evidence != Evidence::kGuess)
    return findings_.add(kind, {flow_.partner, frame, related_frame}, "{}", what);
  return findings_.add(Kind::kGuessedPair, {flow_.partner, frame, related_frame},
                       "if the two directions are paired rightly, which the capture leaves open, {}", what);
}

}  // namespace rocemu::analysis
