// The tester as the requester of an RC or UC connection. It follows what the peer must have executed, so
// that it can tell a harmless extra ACK from a wrong one, and knows what the peer's memory must hold.
#pragma once

#include "emulator/conformance/case_run.hpp"
#include "emulator/conformance/expected_memory.hpp"

namespace rocemu::conformance {

class ResponderScript {
 public:
  explicit ResponderScript(CaseRun& run, const PeerQpSettings& settings = {})
      : ResponderScript{run.create_qp(settings), run} {}
  ResponderScript(const PeerQp& peer_qp, CaseRun& run);

  bool serves(abi::Access operation) const { return run_.peer.traits().operations.has(operation); }

  // These build requests with the next PSNs, and send nothing. They throw `CaseSkip` if the peer cannot serve
  // them.
  Packets write(PeerRange range, std::optional<std::uint32_t> immediate = {});
  Packets send(std::uint32_t length, std::optional<std::uint32_t> immediate = {});
  ScriptPacket read(PeerRange range);
  ScriptPacket fetch_add(std::uint32_t offset, std::uint64_t addend);
  ScriptPacket compare_swap(std::uint32_t offset, std::uint64_t compare, std::uint64_t swap);
  /// A short request of one packet, of whichever kind the peer serves.
  ScriptPacket any_request();
  /// Gives the next request the PSN that the peer expects, after some that it has not executed.
  void rewind() { next_psn_ = expected_psn_; }
  wire::Psn expected_psn() const { return expected_psn_; }
  /// How many messages the peer has been given whole.
  std::uint32_t messages() const { return messages_; }

  /// Sends what the peer must execute.
  void deliver(const ScriptPacket& packet);
  void deliver(std::span<const ScriptPacket> packets);
  /// Sends what the peer must not execute: a duplicate, a packet out of order, or a bad one.
  void inject(const ScriptPacket& packet) { run_.frames.send(packet); }
  void inject(std::span<const ScriptPacket> packets);
  /// Delivers a message, and expects whatever answers it.
  void complete(const Packets& message);
  void complete(const ScriptPacket& request) { complete(Packets{request}); }

  // A responder may send an ACK for what it has executed at any time, so all of these pass over such ACKs.
  /// An ACK for all that has been delivered.
  wire::Aeth expect_ack();
  /// A new ACK that covers the duplicate.
  ScriptPacket expect_ack_for(const ScriptPacket& duplicate);
  wire::Aeth expect_nak(wire::Syndrome syndrome, wire::Psn psn) { return expect_nak(syndrome, psn, psn); }
  wire::Aeth expect_nak(wire::Syndrome syndrome, wire::Psn first, wire::Psn last);
  /// Whatever comes next, if anything does.
  std::optional<ScriptPacket> next_response(Time deadline);
  ScriptPacket expect_response(const std::string& expected);
  /// Returns the packets.
  Packets expect_read_response(const ScriptPacket& request, bool is_duplicate = false);
  /// Returns the word from before the operation.
  std::uint64_t expect_atomic_ack(const ScriptPacket& request);
  void expect_silence();
  /// Shows that nothing else has come, that the expected PSN has not moved, and that the QP still works.
  void expect_working();

  std::uint32_t post_receive(PeerRange range);
  /// Gives the range known bytes, if there is a way.
  void fill(PeerRange range);
  /// Memory must hold all that has been delivered, and be unchanged elsewhere. Without a host, this reads it.
  void expect_memory();
  /// The same for a QP that has failed, whose memory only a host can show.
  void expect_memory_after_failure();
  /// Throws `CaseSkip` unless `expect_memory` can see anything.
  void require_visible_memory();

  PeerQp qp;
  ExpectedMemory memory;

 private:
  ScriptPacket request(wire::Operation operation);
  /// Checks that the peer has the range and serves the operation.
  wire::Reth target(PeerRange range, abi::Access operation) const;
  Packets message(const ScriptPacket& model, std::uint32_t length);
  std::optional<ScriptPacket> response_past_acks_before(wire::Psn psn, Time deadline);
  void follow(const ScriptPacket& packet);

  CaseRun& run_;
  wire::Psn next_psn_;
  wire::Psn expected_psn_;
  std::uint32_t messages_ = 0;
  std::optional<ScriptPacket> latest_ack_;
  /// Where the next packet's payload goes, and the receives that no message has taken yet.
  std::uint64_t cursor_ = 0;
  std::deque<PeerRange> receives_;
};

}  // namespace rocemu::conformance
