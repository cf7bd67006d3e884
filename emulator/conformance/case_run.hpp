// One run of one case: the peer, the frames, the time limits, and the work at the peer's host.
#pragma once

#include "emulator/conformance/exchange.hpp"

namespace rocemu::conformance {

class CaseRun {
 public:
  /// Resets the peer. `longest_answer` is how long the peer may take for anything that no timer delays.
  CaseRun(TesterPort& tester_port, TestedPeer& tested_peer, Time longest_answer, std::uint16_t serial);

  /// Throws `CaseSkip` if the peer has no host.
  PeerHost& host();
  /// Throws `CaseSkip` if the peer or the link cannot do what the settings ask.
  PeerQp create_qp(const PeerQpSettings& settings);

  Time now() const { return frames.now(); }
  /// When something that is due now counts as missing.
  Time answer_deadline() const { return now() + patience; }
  /// How long the tester listens for something that must not come.
  Time quiet_time() const { return patience / 20; }
  /// Throws a `CaseFailure` if the peer's MAC address stays unknown.
  void await_peer();
  /// Asks again and again, until the condition holds or the patience runs out.
  bool await(const std::function<bool()>& condition);
  /// The next packet of a lane, or else a `CaseFailure` that names what was expected.
  ScriptPacket expect_packet(FrameExchange::Lane lane, const std::string& expected, Time deadline);

  /// Throws `CaseSkip` if the peer's buffer is too small for the range.
  void require_buffer(PeerRange range) const;
  /// Up to 64 KiB of bytes with no pattern, which differ from those of every other call.
  Payload fresh_data(std::size_t length);
  // These two return the work request's id.
  std::uint32_t post_receive(PeerRange range);
  std::uint32_t post_send(PeerWork work);
  std::optional<PeerCompletion> poll();
  /// The next completion must be this one's, with any status.
  PeerCompletion next_completion(std::uint32_t id);
  PeerCompletion expect_completion(std::uint32_t id, abi::WcStatus status = abi::WcStatus::kSuccess);
  void expect_no_completion();
  /// An ACK may leave before the data has reached memory, so this waits.
  void expect_in_memory(std::uint32_t offset, Bytes expected);

  /// Records a behaviour that is lawful, and not the usual one.
  void note(const std::string& text);

  TesterPort& port;
  TestedPeer& peer;
  Time patience;
  PeerRegion buffer;
  FrameExchange frames;
  std::vector<std::string> notes;
  bool is_memory_unchecked = false;

 private:
  std::uint32_t last_id_ = 0;
  std::size_t pattern_offset_ = 0;
};

/// The shortest timeout exponent that gives at least that long.
std::uint8_t timeout_exponent_for(Time least);

}  // namespace rocemu::conformance
