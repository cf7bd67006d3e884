// A packet that a case sends, expects or has received.
#pragma once

#include <string>

#include "emulator/conformance/peer.hpp"
#include "wire/route.hpp"
#include "wire/time.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::conformance {

/// What the tester does to a frame that the headers cannot express.
enum class FrameChange : std::uint8_t { kNone, kBadIcrc, kFlippedPayloadBit, kOtherVersion, kTrailer };

struct ScriptPacket : wire::TransportHeaders {
  ScriptPacket() = default;
  ScriptPacket(wire::Opcode opcode, wire::Qpn destination, wire::Psn psn)
      : wire::TransportHeaders{.bth = {.opcode = opcode, .dest_qp = destination, .psn = psn}} {}

  wire::Family family() const { return bth.opcode.family(); }
  bool is_plain_ack() const {
    return family() == wire::Family::kAcknowledge && aeth.syndrome.kind() == wire::SyndromeKind::kAck;
  }
  /// Keeps the service.
  void set_operation(wire::Operation operation) { bth.opcode = {bth.opcode.service(), operation}; }
  /// The PSN of the request that follows this one.
  wire::Psn next_psn(std::uint32_t mtu) const {
    return bth.psn + (family() == wire::Family::kReadRequest ? wire::packets_for(reth.length, mtu) : 1);
  }
  std::vector<std::byte> frame(wire::Route route) const;

  Payload payload;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 64;
  std::uint16_t source_port = 0xC0DE;
  FrameChange change = FrameChange::kNone;
  /// When it was received.
  Time time{};
};

using Packets = std::vector<ScriptPacket>;

std::string describe(const ScriptPacket& packet);

/// Cuts a send, a write or a read response into packets. `model` gives the headers, with the first PSN and
/// the opcode for a message of one packet.
Packets segment(const ScriptPacket& model, Bytes data, std::uint32_t mtu);

/// Throws a `CaseFailure` unless the two agree in all that a sender cannot choose.
void expect_same(ScriptPacket expected, const ScriptPacket& seen);
/// Says where two runs of bytes of one length first differ.
std::string first_difference(Bytes expected, Bytes seen);

}  // namespace rocemu::conformance
