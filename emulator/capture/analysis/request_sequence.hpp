// Puts one RC flow's requests into the order in which its responder executes them.
//
//     0 ............... next() ........................ high()
//     accepted or skipped   |   gaps, and requests held    |
//
// An accepted request has been checked and logged. `cursor()` follows the file and not the PSN order, so a
// retransmission moves it back below `next()`.
#pragma once

#include "emulator/capture/analysis/flow_checker.hpp"
#include "emulator/capture/analysis/message_tracker.hpp"
#include "emulator/capture/analysis/msn_checker.hpp"
#include "emulator/capture/analysis/reorder_buffer.hpp"
#include "emulator/capture/analysis/request_log.hpp"

namespace rocemu::analysis {

class RequestSequence {
 public:
  /// `msns` is restarted whenever the count of messages is lost.
  RequestSequence(Flow& flow, AnalysisContext& context, MsnChecker& msns);

  wire::Psn psn_at(PsnPosition position) const { return origin_ + static_cast<std::uint64_t>(position); }
  PsnPosition locate(wire::Psn psn) const { return position_of(psn, origin_, cursor_); }
  /// The number of PSNs that a request takes, by the MTU that is assumed so far.
  std::uint32_t span_of(const CapturedPacket& request) const;
  Mtu mtu() const { return mtu_; }

  /// The first position that is neither accepted nor skipped.
  PsnPosition next() const { return next_; }
  /// One past the highest request so far.
  PsnPosition high() const;
  /// One past the latest request in the file.
  PsnPosition cursor() const { return cursor_; }
  /// Whether a request has been accepted, or the CM has named the first PSN. Until then, a step in the PSNs
  /// may only be where the capture starts.
  bool has_started() const { return log_.oldest() != nullptr || flow_.cm_start_psn.has_value(); }
  bool began_mid_message() const { return began_mid_message_; }

  RequestLog& log() { return log_; }
  const RequestLog& log() const { return log_; }
  ReorderBuffer& held() { return held_; }
  const ReorderBuffer& held() const { return held_; }
  /// The request that is held for `next()`, or null.
  const HeldRequest* held_at_next() const { return held_.find(next_); }
  const MessageTracker& messages() const { return messages_; }
  const MessageCount& message_count() const { return count_; }

  /// Takes up the flow's latest MTU estimate, and resizes the reads that were sized by an earlier one.
  void update_mtu();
  /// Every request passes through here first. Returns its position.
  PsnPosition note_arrival(const CapturedPacket& request);
  void move_cursor(PsnPosition position) { cursor_ = position; }
  /// If the newest request is a read of unknown length, takes it to reach up to `end`. False if it cannot.
  bool extend_unsized_read(PsnPosition end);

  /// Accepts a request whose position is `next()`.
  void accept(const CapturedPacket& request, bool is_retransmission);
  /// Accepts `held_at_next()`, and returns the position that it had.
  PsnPosition accept_held();
  void hold(const CapturedPacket& request, PsnPosition position, bool is_damaged);

  /// Goes on at `position`, knowing nothing of the requests before it.
  void skip_to(PsnPosition position);
  /// `response` proves that the responder had all requests before `end`. Skips the first gap among those, and
  /// reports that the capture has missed it.
  void skip_uncaptured(PsnPosition end, const CapturedPacket& response);
  /// Stops waiting for the missing requests, and accepts all that are held.
  void give_up_on_gaps();
  /// Ends a message that the capture has left open.
  void finish() { messages_.lose_track(); }

 private:
  LoggedRequest& append(const CapturedPacket& request, bool is_late);
  void report_filled_gap(const CapturedPacket& request, bool is_retransmission);

  Flow& flow_;
  AnalysisContext& context_;
  MsnChecker& msns_;
  RequestLog log_;
  ReorderBuffer held_;
  MessageTracker messages_;
  MessageCount count_;
  Mtu mtu_;
  /// The PSN at position 0.
  wire::Psn origin_;
  bool began_mid_message_ = false;
  PsnPosition next_ = 0;
  PsnPosition cursor_ = 0;
  std::uint64_t last_frame_ = 0;
};

}  // namespace rocemu::analysis
