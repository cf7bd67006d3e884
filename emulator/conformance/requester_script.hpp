// The tester as the responder to the work that it has the peer's host post.
#pragma once

#include "emulator/conformance/case_run.hpp"

namespace rocemu::conformance {

/// A work request that has been posted.
struct PostedRequest {
  wire::Psn first_psn() const { return requests.front().bth.psn; }
  wire::Psn last_psn() const { return (responses.empty() ? requests : responses).back().bth.psn; }

  std::uint32_t id = 0;
  PeerRange range{};
  /// The packets that the peer must send for it.
  Packets requests{};
  /// For a read or an atomic, the packets that answer it, and the data of the read.
  Packets responses{};
  Payload data{};
  /// What lies behind the buffer of a read or an atomic.
  Payload guard{};
};

class RequesterScript {
 public:
  /// What every atomic is told that the word held.
  static constexpr std::uint64_t kOriginalWord = 0x1122'3344'5566'7788;

  explicit RequesterScript(CaseRun& run, const PeerQpSettings& settings = {});
  RequesterScript(const PeerQp& peer_qp, CaseRun& run);

  PostedRequest post(abi::SendOpcode opcode, std::uint32_t length,
                     abi::Flags<abi::SendFlag> flags = {abi::SendFlag::kSignalled});

  /// The next packet, which the peer has not sent before. A requester may wait for an ACK after any packet
  /// that asks for one. If it does so here, this throws `CaseSkip`.
  ScriptPacket expect(const ScriptPacket& packet);
  void expect(std::span<const ScriptPacket> packets);
  /// The packets again, from `first` or lawfully from before it.
  void expect_again(std::span<const ScriptPacket> packets, wire::Psn first, Time delay = {});
  /// A packet that a timer brings, no sooner than `delay` after `start`.
  void expect_after(const ScriptPacket& packet, Time start, Time delay);
  std::optional<ScriptPacket> next_request(Time deadline);
  void expect_silence(Time duration);
  void expect_silence() { expect_silence(run_.quiet_time()); }

  ScriptPacket acknowledgement(wire::Psn psn, wire::Syndrome syndrome = {}) const;
  void ack(wire::Psn psn, wire::Syndrome syndrome = {}) { inject(acknowledgement(psn, syndrome)); }
  void inject(const ScriptPacket& packet) { run_.frames.send(packet); }
  void inject(std::span<const ScriptPacket> packets);
  /// Sends the ACK or the responses that complete the work.
  void answer(const PostedRequest& work);
  /// The work completes, a read's data is in memory, and nothing behind it has changed.
  void expect_done(const PostedRequest& work);
  void expect_guard_intact(const PostedRequest& work);
  /// All of it, as a responder that loses nothing: the packets, the answers and the completion. Returns the
  /// packets.
  Packets serve(const PostedRequest& work);
  /// Acts as a responder that has lost the packets of a send or a write from `missing` on, until it has them
  /// all.
  void serve_after_loss(const PostedRequest& work, wire::Psn missing, Time delay);
  /// Answers the requests with which the peer asks again for a read, which has arrived before `missing`.
  /// Returns the time of the last of them.
  Time serve_rest_of_read(const PostedRequest& read, wire::Psn missing, Time delay);

  PeerQp qp;

 private:
  ScriptPacket model_for(const PeerWork& work) const;
  Packets read_responses(wire::Psn psn, Bytes data) const;
  /// How many messages end at or before this PSN.
  std::uint32_t msn_at(wire::Psn psn) const;
  [[noreturn]] void explain_stall(const ScriptPacket& missing);

  CaseRun& run_;
  wire::Psn next_psn_;
  std::uint32_t next_offset_ = 0;
  std::vector<wire::Psn> message_ends_;
  std::optional<ScriptPacket> last_seen_;
  bool has_given_credits_ = false;
};

}  // namespace rocemu::conformance
