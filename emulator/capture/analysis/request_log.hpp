// The recent requests of an RC channel, in order: what responses and retransmissions are held against.
#pragma once

#include <deque>

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

/// Enough of a request to know it again.
struct RequestLikeness {
  wire::Opcode opcode;
  std::uint32_t payload_size = 0;
  std::uint32_t extensions_digest = 0;
  std::uint32_t payload_digest = 0;

  static RequestLikeness of(const CapturedPacket& request);
  /// A program may change a buffer that is being sent, so only this much must stay the same.
  bool has_same_form(const RequestLikeness& other) const {
    return opcode == other.opcode && payload_size == other.payload_size &&
           extensions_digest == other.extensions_digest;
  }
  bool operator==(const RequestLikeness&) const = default;
};

std::string describe(const RequestLikeness& request);

struct LoggedRequest {
  PsnPosition position = 0;
  /// The PSNs that it takes.
  std::uint32_t span = 1;
  RequestLikeness likeness;
  std::uint64_t frame = 0;
  /// Of its latest sighting.
  Time time{};
  /// The messages that are complete with this packet. Two counts can be compared only within one stretch,
  /// which ends where the capture lacks requests.
  std::uint32_t messages = 0;
  std::uint32_t stretch = 0;
  bool ack_request = false;
  bool is_repeated = false;
  /// The request before it is not known, so it may be the rest of a longer read.
  bool starts_stretch = false;
  /// Of a read, the span is then a guess.
  bool lacks_headers = false;
  /// What it should have been is not known, so nothing is held against it.
  bool is_violation = false;

  // For requests that bring something back.
  wire::Reth target{};
  /// Without a gap, from the first.
  std::uint32_t responses = 0;
  /// Where it was last asked for again.
  PsnPosition resumed_at = -1;
  bool has_last_response = false;
  bool has_reported_gap = false;
  std::uint64_t atomic_result = 0;
  std::uint64_t atomic_result_frame = 0;

  PsnPosition end() const { return position + span; }
  wire::Family family() const { return likeness.opcode.family(); }
  /// The family of the response that it needs. An ACK may always be left to a later response.
  wire::Family answer() const;
  bool is_rd_atomic() const { return answer() != wire::Family::kAcknowledge; }
  std::uint32_t messages_before() const { return messages - (likeness.opcode.ends_message() ? 1 : 0); }
};

class RequestLog {
 public:
  /// `total` counts the entries of all logs.
  explicit RequestLog(std::size_t& total) : total_{total} {}

  /// `expects_answers` is false if the responses are not in the capture.
  LoggedRequest& append(const LoggedRequest& request, bool expects_answers);
  /// Null if it is forgotten, or was never seen.
  const LoggedRequest* find(PsnPosition position) const;
  LoggedRequest* find(PsnPosition position) {
    return const_cast<LoggedRequest*>(std::as_const(*this).find(position));
  }
  LoggedRequest* newest() { return entries_.empty() ? nullptr : &entries_.back(); }
  auto entries() { return std::ranges::subrange{entries_}; }
  const LoggedRequest* oldest() const { return entries_.empty() ? nullptr : &entries_.front(); }

  /// The oldest that the responder has not been seen to pass, or null.
  LoggedRequest* first_open() { return passed_ < entries_.size() ? &entries_[passed_] : nullptr; }
  void pass_first_open() { ++passed_; }

 private:
  std::deque<LoggedRequest> entries_;
  std::size_t passed_ = 0;
  std::size_t& total_;
};

}  // namespace rocemu::analysis
