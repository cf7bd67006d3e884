// Follows how far an RC responder has acknowledged. It retires logged requests, measures ACK latency, and
// reports responses that are missing.
#pragma once

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"
#include "emulator/capture/analysis/retry_tracker.hpp"

namespace rocemu::analysis {

class AckTracker {
 public:
  AckTracker(Flow& flow, Findings& findings, RequestSequence& requests, RetryTracker& retries)
      : flow_{flow}, findings_{findings}, requests_{requests}, retries_{retries} {}

  /// The responder has been seen to execute every request before this position.
  PsnPosition acknowledged() const { return acknowledged_; }
  bool has_responses() const { return last_response_time_.has_value(); }
  /// The time of the last response, if every accepted request has been acknowledged.
  std::optional<Time> idle_since() const {
    return acknowledged_ == requests_.next() ? last_response_time_ : std::nullopt;
  }

  /// Applies a response. `request` is the logged request at its position, or null.
  void apply(const CapturedPacket& response, PsnPosition position, LoggedRequest* request);
  /// Acknowledgement is cumulative: `response` covers every request before `end`.
  void acknowledge_before(const CapturedPacket& response, PsnPosition end);
  /// Reports the requests that are still unacknowledged when the capture ends at `end`.
  void report_unanswered(Time end) const;

 private:
  void apply_to_rd_atomic(const CapturedPacket& response, PsnPosition position, LoggedRequest& request);
  void report_missing_responses(const CapturedPacket& response, LoggedRequest& request, PsnPosition end);
  /// Whether responses went by after the request, before the two flows were known to be one connection.
  bool may_be_answered_unseen(const LoggedRequest& request) const {
    return flow_.partner->last_unmatched_response > request.frame;
  }

  Flow& flow_;
  Findings& findings_;
  RequestSequence& requests_;
  RetryTracker& retries_;
  PsnPosition acknowledged_ = 0;
  std::optional<Time> last_response_time_;
};

}  // namespace rocemu::analysis
