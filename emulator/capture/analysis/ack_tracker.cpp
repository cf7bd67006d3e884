#include "emulator/capture/analysis/ack_tracker.hpp"

#include <algorithm>
#include <utility>

namespace rocemu::analysis {

void AckTracker::apply(const CapturedPacket& response, PsnPosition position, LoggedRequest* request) {
  if (position < 0) return;
  const wire::SyndromeKind kind = response.syndrome().kind();
  const bool is_ack = kind == wire::SyndromeKind::kAck;
  // The ACK of a repeated request may be for either copy, so it gives no latency sample.
  const bool is_first_ack = is_ack && position >= acknowledged_ && request != nullptr &&
                            request->position == position && !request->is_repeated &&
                            request->frame < response.frame;
  if (is_first_ack && response.time >= request->time)
    flow_.stats.ack_latency.add(response.time - request->time);
  last_response_time_ = response.time;

  const bool carries_result = request != nullptr && request->takes_result_from(response);
  acknowledge_before(response, is_ack && !carries_result ? position + 1 : position);
  if (carries_result) apply_to_rd_atomic(response, position, *request);
  if (kind == wire::SyndromeKind::kReceiverNotReady)
    retries_.note_trigger(RetryTracker::Trigger::kRnrNak, response);
  if (response.syndrome().is_sequence_nak())
    retries_.note_trigger(RetryTracker::Trigger::kSequenceNak, response);
}

void AckTracker::apply_to_rd_atomic(const CapturedPacket& response, PsnPosition position,
                                    LoggedRequest& request) {
  const PsnPosition expected = request.next_response();
  if (position == expected) ++request.responses;
  if (position > expected) report_missing_responses(response, request, position);
  if (!response.opcode().ends_message() || position + 1 != request.end()) return;
  if (!std::exchange(request.has_last_response, true))
    flow_.stats.confirmed_bytes +=
        request.family() == wire::Family::kReadRequest ? request.target.length : wire::kAtomicSize;
  acknowledge_before(response, request.end());
}

void AckTracker::acknowledge_before(const CapturedPacket& response, PsnPosition end) {
  acknowledged_ = std::max(acknowledged_, end);
  RequestLog& log = requests_.log();
  for (LoggedRequest* request = log.first_outstanding(); request != nullptr && request->end() <= end;
       request = log.first_outstanding()) {
    if (!request->is_rd_atomic()) {
      flow_.stats.confirmed_bytes += request->fingerprint.payload_size;
    } else if (!request->has_last_response) {
      report_missing_responses(response, *request, request->end());
    }
    log.retire_first_outstanding();
  }
}

void AckTracker::report_missing_responses(const CapturedPacket& response, LoggedRequest& request,
                                          PsnPosition end) {
  const PsnPosition first = request.next_response();
  if (may_be_answered_unseen(request)) return;
  if (first >= end || request.is_violation || std::exchange(request.has_reported_gap, true)) return;
  ++flow_.stats.gaps;
  retries_.note_trigger(RetryTracker::Trigger::kMissingResponse, response);
  findings_.add(Kind::kResponseGap, {flow_.partner, response.frame, request.frame},
                "{} missing from the responses of {} to the {} of frame {}: lost before the capture point, "
                "or missed by the capture.",
                psns_are(requests_.psn_at(first), end - first), flow_.receiver,
                request.fingerprint.opcode.name(), request.frame);
}

void AckTracker::report_unanswered(Time end) const {
  const LoggedRequest* first = requests_.log().first_outstanding();
  const LoggedRequest* last = requests_.log().newest();
  if (flow_.partner == nullptr || flow_.partner->stats.fatal_naks > 0 || first == nullptr ||
      may_be_answered_unseen(*last))
    return;
  const bool needs_response = last->is_rd_atomic() || last->fingerprint.opcode.ends_message();
  if (!first->is_repeated && (!needs_response || end - last->time < retries_.max_response_delay())) return;
  findings_.add(Kind::kUnanswered, {&flow_, first->frame},
                "{} never acknowledged by {}, in the {} that the capture goes on.",
                psns_are(requests_.psn_at(first->position), requests_.next() - first->position),
                flow_.receiver, describe_duration(end - first->time));
}

}  // namespace rocemu::analysis
