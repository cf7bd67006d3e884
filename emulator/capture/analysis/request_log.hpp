// The recent requests of an RC flow, in PSN order. Responses and retransmissions are checked against them.
#pragma once

#include <deque>
#include <ranges>
#include <string>
#include <utility>

#include "emulator/capture/analysis/flow.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::analysis {

/// Enough of a request to recognise it when it is sent again.
struct RequestFingerprint {
  wire::Opcode opcode;
  std::uint32_t payload_size = 0;
  std::uint32_t extensions_digest = 0;
  std::uint32_t payload_digest = 0;

  static RequestFingerprint of(const CapturedPacket& request);
  /// Compares all but the data, since a program may change a buffer that is being sent.
  bool has_same_form(const RequestFingerprint& other) const {
    return opcode == other.opcode && payload_size == other.payload_size &&
           extensions_digest == other.extensions_digest;
  }
  bool operator==(const RequestFingerprint&) const = default;
};

std::string describe(const RequestFingerprint& request);

/// The number of messages that a flow has completed, which is what its responder's MSN counts.
struct MessageCount {
  std::uint32_t messages = 0;
  /// An epoch ends wherever messages may have gone uncounted, so counts compare only within one epoch.
  std::uint32_t epoch = 0;
  /// Requests have been skipped, and none has been accepted since.
  bool is_epoch_new = true;
};

struct LoggedRequest {
  PsnPosition position = 0;
  /// The number of PSNs that the request takes.
  std::uint32_t span = 1;
  RequestFingerprint fingerprint;
  std::uint64_t frame = 0;
  /// The time of its latest transmission.
  Time time{};
  /// The flow's `MessageCount`, with this packet included.
  std::uint32_t messages = 0;
  std::uint32_t epoch = 0;
  bool ack_request = false;
  bool is_repeated = false;
  /// The request before it is not known, so a read may be the rest of a longer one.
  bool starts_epoch = false;
  /// The capture has cut its headers short. The span of a read is then a guess.
  bool lacks_headers = false;
  /// What the request should have been is not known, so its responses are not checked.
  bool is_violation = false;

  // The rest is for reads and atomics.
  wire::Reth target{};
  /// The number of responses that have come without a gap, from the first on.
  std::uint32_t responses = 0;
  /// The position from which it was last sent again.
  PsnPosition resumed_at = -1;
  bool has_last_response = false;
  bool has_reported_gap = false;
  std::uint64_t atomic_result = 0;
  std::uint64_t atomic_result_frame = 0;

  PsnPosition end() const { return position + span; }
  PsnPosition next_response() const { return position + responses; }
  wire::Family family() const { return fingerprint.opcode.family(); }
  wire::Family response_family() const { return wire::response_family(family()); }
  bool is_rd_atomic() const { return wire::is_rd_atomic(family()); }
  std::uint32_t messages_before() const { return messages - (fingerprint.opcode.ends_message() ? 1 : 0); }
  /// Whether this is a read or an atomic, and the response is of the kind that brings its result.
  bool takes_result_from(const CapturedPacket& response) const {
    return is_rd_atomic() && response.opcode().family() == response_family() && !is_violation;
  }

  /// Whether `repeat`, at a position within this request, may be a legal retransmission of it.
  bool is_repeated_by(const CapturedPacket& repeat, PsnPosition at, Mtu mtu) const;
  void note_repeat(PsnPosition at, Time now);
};

class RequestLog {
 public:
  /// `total` counts the entries in the logs of all flows.
  explicit RequestLog(std::size_t& total) : total_{total} {}

  /// `expects_responses` is false if the capture lacks the other direction. Fewer entries are kept then.
  LoggedRequest& append(const LoggedRequest& request, bool expects_responses);
  /// Null if the request has been forgotten, or was never seen.
  const LoggedRequest* find(PsnPosition position) const;
  LoggedRequest* find(PsnPosition position) {
    return const_cast<LoggedRequest*>(std::as_const(*this).find(position));
  }
  LoggedRequest* newest() { return entries_.empty() ? nullptr : &entries_.back(); }
  const LoggedRequest* oldest() const { return entries_.empty() ? nullptr : &entries_.front(); }
  auto entries() { return std::ranges::subrange{entries_}; }
  /// The position of the newest read or atomic, or -1.
  PsnPosition last_rd_atomic() const { return last_rd_atomic_; }

  /// The oldest request that has not been acknowledged, or null.
  LoggedRequest* first_outstanding() { return retired_ < entries_.size() ? &entries_[retired_] : nullptr; }
  void retire_first_outstanding() { ++retired_; }

 private:
  std::deque<LoggedRequest> entries_;
  std::size_t retired_ = 0;
  PsnPosition last_rd_atomic_ = -1;
  std::size_t& total_;
};

}  // namespace rocemu::analysis
