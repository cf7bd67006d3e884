// Checks one RC requester and its responder, as seen from some point on the link between them.
//
// A packet can be lost before that point or behind it, and the capture itself can miss a packet or record it
// late. So whatever is out of sequence is held until later packets explain it, and a peer is blamed only if
// nothing else does.
//
// This class sorts requests into new ones, retransmissions and those beyond a gap. Its members hold all the
// state, and each of them uses only those that are declared before it.
#pragma once

#include "emulator/capture/analysis/ack_tracker.hpp"
#include "emulator/capture/analysis/capture_quality.hpp"
#include "emulator/capture/analysis/flow_checker.hpp"
#include "emulator/capture/analysis/msn_checker.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"
#include "emulator/capture/analysis/response_matcher.hpp"
#include "emulator/capture/analysis/retry_tracker.hpp"
#include "emulator/capture/analysis/wrong_psn_detector.hpp"

namespace rocemu::analysis {

class RcChecker final : public FlowChecker {
 public:
  RcChecker(Flow& flow, AnalysisContext& context);
  RcChecker(const RcChecker&) = delete;
  RcChecker& operator=(const RcChecker&) = delete;

  PacketAnnotation on_request(const CapturedPacket& request) override;
  void on_damaged_request(const CapturedPacket& request) override;
  PacketAnnotation on_response(const CapturedPacket& response) override;
  const LoggedRequest* request_at(wire::Psn psn) const override {
    return requests_.log().find(requests_.locate(psn));
  }
  void finish(Time end) override;

 private:
  // These return whether the request is a retransmission.
  bool handle_repeat(const CapturedPacket& request, PsnPosition position);
  bool handle_unaccepted(const CapturedPacket& request, PsnPosition position);
  bool classify_unaccepted(const CapturedPacket& request, PsnPosition position);

  void suspect(const CapturedPacket& request, PsnPosition position, bool is_changed_repeat);
  void give_up_on_gaps();

  const Flow& flow_;
  AnalysisContext& context_;
  MsnChecker msns_;
  RetryTracker retries_;
  RequestSequence requests_;
  CaptureQuality quality_;
  AckTracker acks_;
  WrongPsnDetector wrong_psns_;
  ResponseMatcher responses_;
};

}  // namespace rocemu::analysis
