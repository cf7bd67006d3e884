// One RC requester and its responder, as seen from some point between them.
//
// A packet can be lost before that point or behind it, and the capture itself can miss one or record it late.
// So whatever is out of sequence is held until later packets show which it was, and is blamed only if none
// of those explains it.
#pragma once

#include <map>

#include "emulator/capture/analysis/message_tracker.hpp"
#include "emulator/capture/analysis/msn_checker.hpp"
#include "emulator/capture/analysis/retry_tracker.hpp"

namespace rocemu::analysis {

class RcChannel final : public Channel {
 public:
  RcChannel(Flow& flow, Surroundings& surroundings);

  PacketAnnotation on_request(const CapturedPacket& request) override;
  void on_damaged_request(const CapturedPacket& request) override;
  PacketAnnotation on_response(const CapturedPacket& response) override;
  const LoggedRequest* request_at(wire::Psn psn) const override { return log_.find(locate(psn)); }
  void finish(Time end) override;

 private:
  /// More PSNs than any requester is likely to have outstanding.
  static constexpr PsnPosition kLargestWindow = 4096;

  /// A packet that outlives its record.
  struct Kept {
    explicit Kept(const CapturedPacket& given)
        : packet{given}, payload{given.payload.begin(), given.payload.end()} {
      packet.payload = payload;
    }
    Kept(Kept&&) = default;
    Kept& operator=(Kept&&) = default;

    CapturedPacket packet;
    std::vector<std::byte> payload;
  };

  /// A request beyond a gap.
  struct Held : Kept {
    std::uint32_t span = 1;
    bool is_damaged = false;
    bool is_gap_reported = false;
    /// What was due in its place, as long as it follows no other request and none follows it.
    std::optional<PsnPosition> alone_in_place_of;
  };

  /// A request that broke an unbroken sequence. Its PSN is wrong if the rest only makes sense so.
  struct Jump {
    /// Its payload is gone.
    CapturedPacket packet;
    PsnPosition position = 0;
    PsnPosition expected = 0;
    /// The next request went on as if this one had had the expected PSN.
    bool is_bypassed = false;
    bool is_blamed = false;
  };

  /// A response to a request that the capture has not shown so far.
  struct Premature : Kept {
    /// One past the highest request at that time.
    PsnPosition high = 0;
  };

  /// The last read response that did not follow the one before.
  struct ResponseJump {
    std::uint64_t frame = 0;
    PsnPosition position = 0;
    PsnPosition expected = 0;
    std::uint32_t payload_digest = 0;
  };

  wire::Psn psn_at(PsnPosition position) const { return origin_ + static_cast<std::uint64_t>(position); }
  PsnPosition locate(wire::Psn psn) const { return position_of(psn, origin_, cursor_); }
  /// One past the highest request so far.
  PsnPosition high() const;
  /// Requests from before the capture may still be answered, even such with higher PSNs than it has seen.
  bool has_unseen_past() const { return starts_late_ && next_ < kLargestWindow; }
  /// Responses have passed since the request, before the two flows were known to be one connection.
  bool may_be_answered_unseen(const LoggedRequest& request) const {
    return flow_.partner->last_unmatched_response > request.frame;
  }

  // Requests in order: rc_channel.cpp
  std::uint32_t span_of(const CapturedPacket& request) const;
  void learn_mtu();
  void extend_unsized_read(PsnPosition end);
  void drop_held(std::map<PsnPosition, Held>::iterator held);
  bool take_repeat(const CapturedPacket& request, PsnPosition position);
  bool take_unaccepted(const CapturedPacket& request, PsnPosition position);
  void hold(const CapturedPacket& request, PsnPosition position, bool is_damaged);
  void accept(const CapturedPacket& request, bool is_late);
  void accept_held();
  void report_filled_gap(const CapturedPacket& request, bool is_retransmission);
  void skip_to(PsnPosition position);
  void give_up_on_gaps();
  void report_unanswered(Time end);

  // rc_channel_wrong_psns.cpp
  void note_jump(const CapturedPacket& request, PsnPosition position, bool is_blamed);
  void weigh_jump(Jump& jump, PsnPosition position);
  Finding& blame_psn(const CapturedPacket& request, PsnPosition expected);
  void blame_jump(bool is_certain = false);
  /// For a violation that missing packets would explain.
  void note_doubt(Finding& finding);
  void compare_with_held(const CapturedPacket& request, PsnPosition position);
  bool is_faithful_repeat(const CapturedPacket& request, PsnPosition position,
                          const LoggedRequest& first) const;
  void blame_repeat(const CapturedPacket& request, PsnPosition position, const std::string& first,
                    std::uint64_t first_frame);
  void blame_leftover(Time end);

  // rc_channel_responses.cpp
  void judge(const CapturedPacket& response, PsnPosition position);
  void take_effect(const CapturedPacket& response, PsnPosition position, LoggedRequest* fetch);
  void take_fetched(const CapturedPacket& response, PsnPosition position, LoggedRequest& request);
  void pass_before(const CapturedPacket& response, PsnPosition end);
  void report_missing_responses(const CapturedPacket& response, LoggedRequest& request, PsnPosition end);

  // rc_channel_premature.cpp
  bool may_be_from_before_capture(const CapturedPacket& response, PsnPosition position) const;
  bool admit(const CapturedPacket& response, PsnPosition position);
  bool refutes(const Jump& jump, const CapturedPacket& response, PsnPosition position) const;
  void vouch_for_next(PsnPosition end, const CapturedPacket& response);
  void retry_premature();
  bool fits(const CapturedPacket& response, PsnPosition position, const LoggedRequest& request) const;
  void refute_premature(PsnPosition answered);
  void settle_premature();
  bool may_answer_missed_requests(const CapturedPacket& response) const;
  void blame_unsent(const CapturedPacket& response, PsnPosition high);

  // rc_channel_checks.cpp
  bool check_place(const CapturedPacket& response, PsnPosition position, const LoggedRequest* request);
  bool check_read_response(const CapturedPacket& response, PsnPosition position, LoggedRequest& request);
  bool check_response_sequence(const CapturedPacket& response, PsnPosition position,
                               const LoggedRequest& request);
  bool check_atomic_result(const CapturedPacket& response, LoggedRequest& request);
  std::optional<MsnJudge::Claim> claim_with_no_request(MsnJudge::Claim claim, const CapturedPacket& response,
                                                       PsnPosition position) const;
  std::optional<MsnJudge::Claim> claim_of(const CapturedPacket& response, PsnPosition position) const;
  void blame_msn(const MsnJudge::Claim& claim, std::uint32_t offset);
  Finding& blame_responder(Kind kind, std::uint64_t frame, std::uint64_t related_frame,
                           const std::string& what);

  Flow& flow_;
  Surroundings& surroundings_;
  Findings& findings_;
  MessageTracker messages_;
  RetryTracker retries_;
  MsnJudge msns_;
  RequestLog log_;
  Mtu mtu_;
  wire::Psn origin_;

  /// All requests before this have been accepted, or given up on.
  PsnPosition next_ = 0;
  /// One past the latest request in the file.
  PsnPosition cursor_ = 0;
  std::uint64_t last_frame_ = 0;
  std::map<PsnPosition, Held> held_;
  std::optional<Jump> jump_;
  /// The place of the last jump that was blamed, which clears it by coming after all.
  std::pair<PsnPosition, Finding*> blamed_in_place_of_;
  std::uint32_t message_count_ = 0;
  std::uint32_t stretch_ = 0;
  bool is_stretch_new_ = true;

  /// In PSNs, of the sends and writes so far.
  std::uint32_t longest_message_ = 1;
  PsnPosition last_rd_atomic_ = -1;
  /// The capture has shown that the connection was busy before it began.
  bool starts_late_ = false;

  /// The responder has been seen to execute all before this.
  PsnPosition passed_ = 0;
  bool has_answers_ = false;
  Time last_answer_time_{};
  std::deque<Premature> premature_;
  /// Those that their requests caught up with.
  Occurrences overtaken_;
  std::optional<Premature> last_overtaken_;
  ResponseJump response_jump_;
  PsnPosition last_response_ = -1;
  std::uint32_t last_response_digest_ = 0;
  bool has_noted_middle_start_ = false;
};

}  // namespace rocemu::analysis
