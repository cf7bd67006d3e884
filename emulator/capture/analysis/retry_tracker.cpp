#include "emulator/capture/analysis/retry_tracker.hpp"

#include <utility>

namespace rocemu::analysis {
namespace {

using namespace std::chrono_literals;

constexpr Time kMinResponseDelay = 10ms;
constexpr Time kMaxResponseDelay = 1h;
constexpr int kRoundTripsToWait = 20;

}  // namespace

void RetryTracker::note_trigger(Trigger trigger, const CapturedPacket& response) {
  // Soft-RoCE follows an RNR NAK with a sequence NAK, and it is still the first that counts.
  if (pending_ && pending_->trigger == Trigger::kRnrNak && pending_->psn == response.psn()) return;
  pending_ = {trigger, response.frame, response.time, response.psn()};
}

Time RetryTracker::max_response_delay() const {
  const Time round_trip = std::min(flow_.stats.ack_latency.mean(), kMaxResponseDelay);
  return std::max(kMinResponseDelay, kRoundTripsToWait * round_trip);
}

bool RetryTracker::note_old_request(const CapturedPacket& request, bool goes_back, const History& history) {
  if (goes_back || (!cause_ && history.frame != 0)) cause_ = explain(request, history);
  last_request_time_ = request.time;
  if (cause_) ++flow_.stats.retransmissions.at(static_cast<std::size_t>(*cause_));
  return cause_.has_value();
}

std::optional<RetryCause> RetryTracker::explain(const CapturedPacket& request, const History& history) {
  const std::optional<PendingTrigger> pending = std::exchange(pending_, std::nullopt);
  if (pending &&
      (pending->trigger == Trigger::kRnrNak || request.time - pending->time <= max_response_delay())) {
    constexpr std::array kReasons{"the NAK of", "the RNR NAK of", "the gap in the responses at"};
    findings_.add(Kind::kRetransmission, {&flow_, request.frame, pending->frame},
                  "{} sends again from PSN {}, {} after {} frame {}.", flow_.sender, request.psn(),
                  describe_duration(request.time - pending->time),
                  kReasons.at(static_cast<std::size_t>(pending->trigger)), pending->frame);
    return pending->trigger == Trigger::kRnrNak ? RetryCause::kRnr : RetryCause::kNak;
  }

  const bool was_seen = history.frame != 0;
  const Time wait = request.time - (was_seen ? history.time : last_request_time_);
  if (wait >= kShortestTimeout && flow_.partner != nullptr) {
    report_timeout(request, history, wait);
    return RetryCause::kTimeout;
  }
  if (!was_seen && wait < kShortestTimeout && flow_.partner != nullptr) return std::nullopt;
  findings_.add(
      Kind::kRetransmission, {&flow_, request.frame, history.frame},
      "{} sends again from PSN {}, after {}. {}", flow_.sender, request.psn(), describe_duration(wait),
      flow_.partner == nullptr ? "The capture has no responses that are known to be for it."
                               : "No NAK asked for it, so the network may have repeated the packet.");
  return RetryCause::kUnknown;
}

void RetryTracker::report_timeout(const CapturedPacket& request, const History& history, Time wait) {
  shortest_timeout_ = std::min(shortest_timeout_, wait);
  std::string loss = "The first copy was lost before the capture point.";
  if (history.is_answered) {
    loss = fmt::format("Frame {} had been answered, so the answer was lost behind the capture point.",
                       history.frame);
  } else if (history.is_answered_in_part) {
    loss = fmt::format("The responses to frame {} had broken off there.", history.frame);
  } else if (history.frame != 0) {
    loss = fmt::format("Frame {} was lost behind the capture point, or its answer before it.", history.frame);
  }
  findings_.add(Kind::kRetransmission, {&flow_, request.frame, history.frame},
                "{} sends again from PSN {} after a timeout of {}. {}", flow_.sender, request.psn(),
                describe_duration(wait), loss);
}

void RetryTracker::note_new_request(const CapturedPacket& request, std::optional<Time> idle_since) {
  cause_.reset();
  last_request_time_ = request.time;
  if (!idle_since) return;
  pending_.reset();
  Pause& shortest = *std::ranges::min_element(pauses_, {}, &Pause::length);
  if (request.time - *idle_since > shortest.length)
    shortest = {request.time - *idle_since, request.frame, request.psn()};
}

// A lone request that is lost before the capture point leaves no gap, only a silence of one timeout.
void RetryTracker::finish() {
  if (shortest_timeout_ == kNever || shortest_timeout_ < max_response_delay()) return;
  for (const Pause& pause : pauses_) {
    if (pause.length < shortest_timeout_ - (shortest_timeout_ / 20) ||
        pause.length > shortest_timeout_ + (shortest_timeout_ / 4))
      continue;
    findings_.add(Kind::kSuspectedLoss, {&flow_, pause.frame},
                  "{} was silent for {} before PSN {}, about as long as its ACK timeout. A first copy was "
                  "probably lost "
                  "before the capture point.",
                  flow_.sender, describe_duration(pause.length), pause.psn);
  }
}

}  // namespace rocemu::analysis
