// Counts an RC requester's retransmissions, and works out what made it go back.
#pragma once

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class RetryTracker {
 public:
  /// A quicker repeat than this was made by the network, and not by a timeout.
  static constexpr Time kShortestTimeout = std::chrono::microseconds{500};

  /// A response that asks for a retry, or that shows an earlier one to be missing.
  enum class Trigger : std::uint8_t { kSequenceNak, kRnrNak, kMissingResponse };

  /// What the capture knows of a request that is not the newest.
  struct History {
    /// Zero if the capture has not shown the request before.
    std::uint64_t frame = 0;
    Time time{};
    bool is_answered = false;
    bool is_answered_in_part = false;
  };

  RetryTracker(Flow& flow, Findings& findings) : flow_{flow}, findings_{findings} {}

  void note_trigger(Trigger trigger, const CapturedPacket& response);
  bool has_trigger() const { return pending_.has_value(); }
  /// Takes a request below the highest so far. False if it is no retransmission, and was only overtaken.
  bool note_old_request(const CapturedPacket& request, bool goes_back, const History& history);
  /// `idle_since` is when all earlier requests had been answered, if they have.
  void note_new_request(const CapturedPacket& request, std::optional<Time> idle_since);
  /// A response that takes longer than this is taken to be lost.
  Time max_response_delay() const;
  void finish();

 private:
  struct PendingTrigger {
    Trigger trigger{};
    std::uint64_t frame = 0;
    Time time{};
    wire::Psn psn;
  };

  struct Pause {
    Time length{};
    std::uint64_t frame = 0;
    wire::Psn psn;
  };

  std::optional<RetryCause> explain(const CapturedPacket& request, const History& history);
  void report_timeout(const CapturedPacket& request, const History& history, Time wait);

  Flow& flow_;
  Findings& findings_;
  std::optional<PendingTrigger> pending_;
  /// Set while the requester is retransmitting.
  std::optional<RetryCause> cause_;
  Time last_request_time_{};
  Time shortest_timeout_ = kNever;
  /// The longest idle times so far, which may turn out to be timeouts.
  std::array<Pause, 4> pauses_{};
};

}  // namespace rocemu::analysis
