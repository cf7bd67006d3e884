// The rules for a response's PSN, opcode, length, value and MSN.
#include "emulator/capture/analysis/rc_checker.hpp"

namespace rocemu::analysis {
namespace {

constexpr std::uint32_t kAnyNumber = wire::Psn::kHalfSpace / 2;

}  // namespace

// Whether a response of this kind can have this PSN at all.
bool RcChannel::check_place(const CapturedPacket& response, PsnPosition position,
                            const LoggedRequest* request) {
  const wire::Family family = response.opcode().family();
  // A QP may announce its credits with the PSN before its first.
  const bool is_before_start =
      position < (family == wire::Family::kAcknowledge && !response.syndrome().is_sequence_nak() ? -1 : 0);
  const bool counts_from_start =
      flow_.agreed_psn || (msns_.has_offset() && msns_.offset() == 0 && stretch_ == 0 && !starts_late_);
  if (is_before_start && (counts_from_start || position < -kLargestWindow)) {
    blame_unsent(response, high());
    return false;
  }
  if (request == nullptr || request->is_violation) return true;

  if (response.syndrome().is_fatal_nak() && position < passed_ && !request->is_rd_atomic()) {
    blame_responder(Kind::kWrongPsn, response.frame, request->frame,
                    fmt::format("{} refuses the {} of frame {}, which it has already acknowledged.",
                                flow_.receiver, request->likeness.opcode.name(), request->frame))
        .contrast(fmt::format("PSN {} or a later one", psn_at(passed_)), describe(response.psn()));
    return false;
  }
  if (family == wire::Family::kAcknowledge || family == request->answer() || request->lacks_headers)
    return true;
  blame_responder(
      Kind::kBadOpcode, response.frame, request->frame,
      fmt::format("{} answers the {} of frame {} with the wrong kind of response, or has the wrong PSN.",
                  flow_.receiver, request->likeness.opcode.name(), request->frame))
      .contrast(describe(request->answer()), response.opcode().name());
  return false;
}

bool RcChannel::check_read_response(const CapturedPacket& response, PsnPosition position,
                                    LoggedRequest& request) {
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
        .contrast(
            wire::Opcode::for_data(wire::Service::kRc, wire::Family::kReadResponse, wanted, false).name(),
            opcode.name())
        .needs_complete_capture = index > 0 && ends_well;
    return false;
  }

  const std::uint32_t length = request.family() == wire::Family::kReadRequest ? request.target.length : 0;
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
bool RcChannel::check_response_sequence(const CapturedPacket& response, PsnPosition position,
                                        const LoggedRequest& request) {
  const PsnPosition previous = std::exchange(last_response_, position);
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

bool RcChannel::check_atomic_result(const CapturedPacket& response, LoggedRequest& request) {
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
                                                                const CapturedPacket& response,
                                                                PsnPosition position) const {
  if (response.syndrome().is_sequence_nak() && position == next_ && !is_stretch_new_) {
    claim.least = claim.most = message_count_;
    return claim;
  }
  // From before the capture's first request, so it cannot count that one.
  const bool may_count_later =
      starts_late_ || (flow_.has_rd_atomics && response.opcode().family() == wire::Family::kAcknowledge);
  if (position >= 0 || stretch_ > 0 || may_count_later || response.syndrome().is_fatal_nak())
    return std::nullopt;
  claim.least = -kAnyNumber;
  // Unless that one asks for the rest of the same read.
  claim.most = response.opcode().ends_message() ? 0 : 1;
  return claim;
}

std::optional<MsnJudge::Claim> RcChannel::claim_of(const CapturedPacket& response,
                                                   PsnPosition position) const {
  if (!response.shows_aeth()) return std::nullopt;
  MsnJudge::Claim claim{.frame = response.frame, .psn = response.psn(), .msn = response.headers.aeth.msn};
  const LoggedRequest* request = log_.find(position);
  if (request == nullptr) return claim_with_no_request(claim, response, position);
  if (request->stretch != stretch_) return std::nullopt;

  const wire::SyndromeKind kind = response.syndrome().kind();
  const wire::Opcode opcode = response.opcode();
  // A read may be counted before its first response or after it.
  claim.least = kind != wire::SyndromeKind::kAck || !opcode.ends_message() ? request->messages_before()
                                                                           : request->messages;
  claim.most = kind != wire::SyndromeKind::kAck ? claim.least : request->messages;

  // The answer to a duplicate, and the NAK for a failure that shows late, may count later messages too. The
  // network may make a duplicate behind the capture point.
  const bool is_fatal = response.syndrome().is_fatal_nak();
  const bool is_plain = opcode.family() == wire::Family::kAcknowledge;

  const bool may_answer_duplicate = request->is_repeated || has_unseen_past() ||
                                    (is_plain ? last_rd_atomic_ > position || !held_.empty()
                                              : position < request->position + request->responses);
  if ((is_fatal && (request->is_rd_atomic() || request->end() < high())) ||
      (kind == wire::SyndromeKind::kAck && may_answer_duplicate))
    claim.most = surroundings_.misses_packets || has_unseen_past()
                     ? claim.least + kAnyNumber
                     : message_count_ + static_cast<std::uint32_t>(held_.size());
  return claim;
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
      flow_.has_rd_atomics && (offset != 0 || !wire::Psn{claim.msn}.is_behind(wire::Psn{most}));
}

Finding& RcChannel::blame_responder(Kind kind, std::uint64_t frame, std::uint64_t related_frame,
                                    const std::string& what) {
  return findings_.add(kind, {flow_.partner, frame, related_frame}, "{}", what);
}

}  // namespace rocemu::analysis
