// Matches each RC response with its request, and then has it checked and applied.
//
// A response is early if the capture has not shown its request yet. The capture may have missed the request,
// or may have recorded it late, or the responder may be wrong. Early responses wait here until later packets
// show which.
#pragma once

#include <deque>
#include <optional>

#include "emulator/capture/analysis/ack_tracker.hpp"
#include "emulator/capture/analysis/capture_quality.hpp"
#include "emulator/capture/analysis/owned_packet.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"
#include "emulator/capture/analysis/response_checker.hpp"
#include "emulator/capture/analysis/wrong_psn_detector.hpp"

namespace rocemu::analysis {

class ResponseMatcher {
 public:
  ResponseMatcher(const Flow& flow, AnalysisContext& context, RequestSequence& requests, AckTracker& acks,
                  const CaptureQuality& quality, MsnChecker& msns, WrongPsnDetector& wrong_psns)
      : flow_{flow},
        context_{context},
        requests_{requests},
        acks_{acks},
        quality_{quality},
        msns_{msns},
        wrong_psns_{wrong_psns},
        checker_{flow, context.findings, requests, acks, quality, msns} {}

  /// Whether the response may be for a request that was sent before the capture began.
  bool may_predate_capture(const CapturedPacket& response, PsnPosition position) const;
  bool has_early_responses() const { return !early_.empty(); }

  void match(const CapturedPacket& response, PsnPosition position);
  /// Delivers the early responses whose requests have come by now.
  void retry_early();
  /// A request has been sent again, so a second answer to it proves nothing against the first.
  void note_retransmission() { last_reordered_.reset(); }
  /// Decides the early responses, when no later request is going to explain them.
  void resolve_early();
  /// Reports responses that the capture has recorded before their requests.
  void report_reordered() const;

 private:
  struct EarlyResponse {
    OwnedPacket packet;
    /// One past the highest request at the time of the response.
    PsnPosition high = 0;
  };

  bool catch_up_with(const CapturedPacket& response, PsnPosition position);
  bool proves_wrong(const PsnJump& jump, const CapturedPacket& response, PsnPosition position) const;
  void advance_towards(PsnPosition end, const CapturedPacket& response);
  void deliver(const CapturedPacket& response, PsnPosition position);
  void refute_early(PsnPosition answered);
  bool may_answer_missed_requests(const CapturedPacket& response) const;
  PsnPosition position_of(const EarlyResponse& early) const { return requests_.locate(early.packet->psn()); }

  const Flow& flow_;
  AnalysisContext& context_;
  RequestSequence& requests_;
  AckTracker& acks_;
  const CaptureQuality& quality_;
  const MsnChecker& msns_;
  WrongPsnDetector& wrong_psns_;
  ResponseChecker checker_;

  std::deque<EarlyResponse> early_;
  /// The early responses whose requests came later in the file.
  Occurrences reordered_;
  /// The latest of those, while the next response may still refute it.
  std::optional<EarlyResponse> last_reordered_;
};

}  // namespace rocemu::analysis
