// Tells an RC request with a wrong PSN from one that only follows a loss, and a retransmission that has
// changed from a new request with an old PSN.
//
// A single packet cannot show which it is. So a request that breaks an unbroken sequence is kept as a
// suspect, and is blamed only if the packets after it make no sense otherwise.
#pragma once

#include <optional>
#include <string>

#include "emulator/capture/analysis/ack_tracker.hpp"
#include "emulator/capture/analysis/capture_quality.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"

namespace rocemu::analysis {

/// The suspect: a request whose PSN is not the one that was due.
struct PsnJump {
  /// The payload is not kept.
  CapturedPacket packet;
  PsnPosition position = 0;
  PsnPosition expected = 0;
  /// The next request went on as if this one had had the expected PSN.
  bool is_bypassed = false;
  /// The request repeats a PSN and differs from the first with that PSN, so it is wrong in any case.
  bool is_changed_repeat = false;
};

class WrongPsnDetector {
 public:
  WrongPsnDetector(const Flow& flow, Findings& findings, RequestSequence& requests, const AckTracker& acks,
                   const CaptureQuality& quality)
      : flow_{flow}, findings_{findings}, requests_{requests}, acks_{acks}, quality_{quality} {}

  /// The jump that may really be the request at `RequestSequence::next()`, or null.
  const PsnJump* jump_at_next() const {
    return jump_ && jump_->expected == requests_.next() ? &*jump_ : nullptr;
  }
  /// Whether a request goes on in the sequence that the jump has left. It is then new, even though the jump
  /// has a higher PSN.
  bool continues_bypass(PsnPosition position) const {
    return jump_ && jump_->is_bypassed && position == requests_.cursor() && position != jump_->position;
  }

  /// Weighs each request against the jump, and against any request that is held under the same PSN.
  void on_request(const CapturedPacket& request, PsnPosition position);
  /// Checks a request whose position has been accepted before. `first` is the request that had it, or null if
  /// that is not known. False for a violation.
  bool check_repeat(const CapturedPacket& request, PsnPosition position, const LoggedRequest* first);
  void on_response(const CapturedPacket& response, PsnPosition position);
  /// A held request has been accepted under its own PSN, which was therefore right.
  void on_accepted(PsnPosition position);

  /// Takes the request as the jump, unless the sequence was already broken.
  void suspect(const CapturedPacket& request, PsnPosition position, bool is_changed_repeat);
  /// Reports the jump, as a violation that holds if the capture is complete.
  void blame_jump() { report_jump(/*is_certain=*/false); }
  void dismiss_jump() { jump_.reset(); }
  /// At the end of the capture, reports a lone request that lies beyond all others.
  void blame_leftover(Time end, Time max_response_delay);

 private:
  /// A position that was skipped because a jump seemed to stand in for it.
  struct Skipped {
    PsnPosition position = 0;
    Finding* finding = nullptr;
  };

  void weigh_jump(PsnJump& jump, PsnPosition position);
  void compare_with_held(const CapturedPacket& request, const HeldRequest& held);
  void report_jump(bool is_certain);
  Finding& report_wrong_psn(const CapturedPacket& request, PsnPosition expected);
  void report_changed_repeat(const CapturedPacket& request, PsnPosition position, const std::string& first,
                             std::uint64_t first_frame);

  const Flow& flow_;
  Findings& findings_;
  RequestSequence& requests_;
  const AckTracker& acks_;
  const CaptureQuality& quality_;
  std::optional<PsnJump> jump_;
  std::optional<Skipped> last_skipped_;
};

}  // namespace rocemu::analysis
