// Takes an RC channel's responses, and retires the requests that they answer.
#include "emulator/capture/analysis/rc_checker.hpp"

namespace rocemu::analysis {
namespace {

constexpr std::size_t kMostPremature = 64;

}  // namespace

PacketAnnotation RcChannel::on_response(const CapturedPacket& response) {
  if (!mtu_.is_certain) learn_mtu();
  const PsnPosition position = locate(response.psn());
  if (may_be_from_before_capture(response, position)) {
    starts_late_ = true;
    return {.position = position};
  }
  if (response.opcode().family() == wire::Family::kReadResponse) extend_unsized_read(position + 1);
  // Either shows that the responder has had the jump as it is.
  if (jump_ && !jump_->is_bypassed &&
      (response.syndrome().is_sequence_nak() || (position == jump_->position && position < passed_)))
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

void RcChannel::judge(const CapturedPacket& response, PsnPosition position) {
  const wire::Family family = response.opcode().family();
  LoggedRequest* request = log_.find(position);
  const bool is_fetched =
      request != nullptr && request->is_rd_atomic() && family == request->answer() && !request->is_violation;
  bool is_sound = check_place(response, position, request);
  if (is_sound && is_fetched && family == wire::Family::kReadResponse)
    is_sound = check_read_response(response, position, *request);

  const std::optional<MsnJudge::Claim> claim = is_sound ? claim_of(response, position) : std::nullopt;
  const bool is_exact = claim && claim->least == claim->most;
  if (claim && !msns_.judge(*claim) && is_exact) is_sound = false;
  // With a wrong MSN it may be the PSN that is wrong, and the value then belongs to another request.
  if (is_fetched && family == wire::Family::kAtomicAcknowledge &&
      (is_sound || request->atomic_result_frame != 0))
    is_sound = check_atomic_result(response, *request) && is_sound;

  surroundings_.tell(&Observer::on_response, ResponseEvent{.flow = flow_,
                                                           .packet = response,
                                                           .position = position,
                                                           .request = request,
                                                           .has_exact_msn = is_exact && is_sound,
                                                           .is_violation = !is_sound});
  take_effect(response, position, is_fetched ? request : nullptr);
}

void RcChannel::take_effect(const CapturedPacket& response, PsnPosition position, LoggedRequest* fetch) {
  if (position < 0) return;
  const wire::SyndromeKind kind = response.syndrome().kind();
  const LoggedRequest* request = log_.find(position);
  const bool is_news = position >= passed_ && kind == wire::SyndromeKind::kAck && request != nullptr &&
                       request->position == position && !request->is_repeated &&
                       request->frame < response.frame;
  if (is_news && response.time >= request->time) flow_.tally.ack_latency.add(response.time - request->time);
  has_answers_ = true;

  last_answer_time_ = response.time;

  pass_before(response, kind == wire::SyndromeKind::kAck && fetch == nullptr ? position + 1 : position);
  if (fetch != nullptr) take_fetched(response, position, *fetch);
  if (kind == wire::SyndromeKind::kReceiverNotReady)
    retries_.note_prompt(RetryTracker::Prompt::kRnrNak, response);
  if (response.syndrome().is_sequence_nak())
    retries_.note_prompt(RetryTracker::Prompt::kSequenceNak, response);
}

void RcChannel::take_fetched(const CapturedPacket& response, PsnPosition position, LoggedRequest& request) {
  const PsnPosition wanted = request.position + request.responses;
  if (position == wanted) ++request.responses;
  if (position > wanted) report_missing_responses(response, request, position);
  if (!response.opcode().ends_message() || position + 1 != request.end()) return;
  if (!std::exchange(request.has_last_response, true))
    flow_.tally.confirmed_bytes +=
        request.family() == wire::Family::kReadRequest ? request.target.length : wire::kAtomicSize;
  pass_before(response, request.end());
}

void RcChannel::pass_before(const CapturedPacket& response, PsnPosition end) {
  passed_ = std::max(passed_, end);
  for (LoggedRequest* request = log_.first_open(); request != nullptr && request->end() <= end;
       request = log_.first_open()) {
    if (!request->is_rd_atomic()) flow_.tally.confirmed_bytes += request->likeness.payload_size;
    if (request->is_rd_atomic() && !request->has_last_response)
      report_missing_responses(response, *request, request->end());
    log_.pass_first_open();
  }
}

void RcChannel::report_missing_responses(const CapturedPacket& response, LoggedRequest& request,
                                         PsnPosition end) {
  const PsnPosition first = request.position + request.responses;
  if (may_be_answered_unseen(request)) return;
  if (first >= end || request.is_violation || std::exchange(request.has_reported_gap, true)) return;
  ++flow_.tally.gaps;
  retries_.note_prompt(RetryTracker::Prompt::kMissingResponse, response);
  findings_.add(Kind::kResponseGap, {flow_.partner, response.frame, request.frame},
                "{} missing from the responses of {} to the {} of frame {}: lost before the capture point, "
                "or missed by the capture.",
                psns_are(psn_at(first), end - first), flow_.receiver, request.likeness.opcode.name(),
                request.frame);
}

}  // namespace rocemu::analysis
