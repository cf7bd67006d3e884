#include "emulator/capture/analysis/rc_checker.hpp"

#include <optional>

namespace rocemu::analysis {

RcChecker::RcChecker(Flow& flow, AnalysisContext& context)
    : flow_{flow},
      context_{context},
      msns_{flow, context.findings},
      retries_{flow, context.findings},
      requests_{flow, context, msns_},
      quality_{flow, context, requests_},
      acks_{flow, context.findings, requests_, retries_},
      wrong_psns_{flow, context.findings, requests_, acks_, quality_},
      responses_{flow, context, requests_, acks_, quality_, msns_, wrong_psns_} {}

PacketAnnotation RcChecker::on_request(const CapturedPacket& request) {
  const PsnPosition position = requests_.note_arrival(request);
  wrong_psns_.on_request(request, position);
  // The PSNs that the read is taken to cover may also hide lost requests, so the count of messages is lost.
  if (requests_.extend_unsized_read(position)) requests_.skip_to(position);

  // A held request that was only overtaken is not sent again. It is accepted once the requester is past it.
  while (requests_.next() < position) {
    const HeldRequest* held = requests_.held_at_next();
    if (held == nullptr || held->is_damaged) break;
    wrong_psns_.on_accepted(requests_.accept_held());
  }

  const bool is_retransmission =
      position < requests_.next() ? handle_repeat(request, position) : handle_unaccepted(request, position);
  requests_.move_cursor(position + requests_.span_of(request));
  if (requests_.held().is_overfull()) give_up_on_gaps();
  responses_.retry_early();
  return {.position = position, .is_retransmission = is_retransmission};
}

// A damaged request only marks its place, and only if its PSN is the one that was due.
void RcChecker::on_damaged_request(const CapturedPacket& request) {
  const PsnPosition position = requests_.locate(request.psn());
  if (position != requests_.cursor() || position < requests_.next() ||
      requests_.held().find(position) != nullptr)
    return;
  requests_.hold(request, position, /*is_damaged=*/true);
  requests_.move_cursor(position + requests_.span_of(request));
}

bool RcChecker::handle_repeat(const CapturedPacket& request, PsnPosition position) {
  LoggedRequest* first = requests_.log().find(position);
  const PsnPosition acknowledged = acks_.acknowledged();
  const bool is_violation = !wrong_psns_.check_repeat(request, position, first);
  // A timeout goes back to the first outstanding request. A repeat that neither a timeout nor a NAK explains
  // may be a new request with an old PSN.
  const bool may_be_timeout = first != nullptr && position >= acknowledged &&
                              first->position <= acknowledged &&
                              request.time - first->time >= RetryTracker::kShortestTimeout;
  if (is_violation || (!may_be_timeout && !retries_.has_trigger())) suspect(request, position, is_violation);
  if (position < 0 && requests_.cursor() != requests_.next()) quality_.note_late_start();
  context_.notify(&Observer::on_request, RequestEvent{.flow = flow_,
                                                      .packet = request,
                                                      .position = position,
                                                      .order = RequestEvent::Order::kRepeat,
                                                      .is_violation = is_violation});
  if (is_violation) return false;

  responses_.note_retransmission();
  RetryTracker::History history;
  if (first != nullptr) {
    history = {.frame = first->frame,
               .time = first->time,
               .is_answered = position < (first->is_rd_atomic() ? first->next_response() : acknowledged),
               .is_answered_in_part = first->responses > 0};
    first->note_repeat(position, request.time);
  }
  return retries_.note_old_request(request, position < requests_.cursor(), history);
}

bool RcChecker::handle_unaccepted(const CapturedPacket& request, PsnPosition position) {
  const bool is_retransmission = classify_unaccepted(request, position);
  if (position == requests_.next()) {
    requests_.accept(request, is_retransmission);
    return is_retransmission;
  }
  suspect(request, position, /*is_changed_repeat=*/false);
  requests_.hold(request, position, /*is_damaged=*/false);
  context_.notify(
      &Observer::on_request,
      RequestEvent{
          .flow = flow_, .packet = request, .position = position, .order = RequestEvent::Order::kAhead});
  return is_retransmission;
}

bool RcChecker::classify_unaccepted(const CapturedPacket& request, PsnPosition position) {
  if (position >= requests_.high() || wrong_psns_.continues_bypass(position)) {
    retries_.note_new_request(request, position == requests_.next() ? acks_.idle_since() : std::nullopt);
    return false;
  }
  RetryTracker::History history;
  if (const HeldRequest* held = requests_.held().find(position)) {
    history = {.frame = held->packet->frame, .time = held->repeated_at.value_or(held->packet->time)};
    requests_.held().note_repeat(position, request.time);
  }
  return retries_.note_old_request(request, position < requests_.cursor(), history);
}

void RcChecker::suspect(const CapturedPacket& request, PsnPosition position, bool is_changed_repeat) {
  // An early response shows that the expected request was sent before this one, so this one cannot be it.
  if (!responses_.has_early_responses()) wrong_psns_.suspect(request, position, is_changed_repeat);
}

PacketAnnotation RcChecker::on_response(const CapturedPacket& response) {
  requests_.update_mtu();
  const PsnPosition position = requests_.locate(response.psn());
  if (responses_.may_predate_capture(response, position)) {
    quality_.note_late_start();
  } else {
    if (response.opcode().family() == wire::Family::kReadResponse)
      requests_.extend_unsized_read(position + 1);
    wrong_psns_.on_response(response, position);
    responses_.match(response, position);
  }
  return {.position = position};
}

void RcChecker::give_up_on_gaps() {
  wrong_psns_.dismiss_jump();
  requests_.give_up_on_gaps();
}

void RcChecker::finish(Time end) {
  responses_.resolve_early();
  wrong_psns_.blame_leftover(end, retries_.max_response_delay());
  msns_.restart();
  give_up_on_gaps();
  acks_.report_unanswered(end);
  requests_.finish();
  retries_.finish();
  responses_.report_reordered();
}

}  // namespace rocemu::analysis
