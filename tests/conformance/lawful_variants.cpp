// Peers that differ from ours within the rules, and so must pass every case.
#include "tests/conformance/quirks.hpp"

namespace rocemu::test {

using conformance::ScriptPacket;
using wire::Family;
using wire::Syndrome;

std::vector<LawfulVariant> lawful_variants() {
  return {
      {"it acknowledges every packet",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.ack_request = true;
              return true;
            }}},
      {"it sends every ACK twice",
       {.leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (p.is_plain_ack()) peer.emit(p);
              return true;
            }}},
      {"it gives no credits",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              if (p.is_plain_ack()) p.aeth.syndrome = Syndrome::ack();
              return true;
            }}},
      {"it clears MigReq, and asks for an ACK on every packet",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.migrated = false;
              p.bth.ack_request = !p.bth.opcode.is_response();
              return true;
            }}},
      {"it is a limited member of the partition",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.pkey = 0x7FFF;
              return true;
            }}},
      {"it sends no CNPs",
       {.leaving = [](CorePeer&, ScriptPacket& p) { return p.family() != Family::kCnp; }}},
      {"it acknowledges a duplicate with that packet's own PSN",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.count = peer.is_duplicate(p) ? 1 : 0;
              return true;
            },
        .leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.count == 1 && p.is_plain_ack()) p.bth.psn = peer.last_in.bth.psn;
              return true;
            }}},
      {"it fills in the UDP checksum",
       {.frame =
            [](std::vector<std::byte>& frame) {
              const wire::FrameLayout layout = wire::FrameLayout::parse(frame).value();
              const Bytes datagram = Bytes{frame}.subspan(
                  layout.transport_offset, wire::Reader{Bytes{frame}.subspan(38)}.read<std::uint16_t>());
              const std::uint32_t addresses =
                  static_cast<std::uint16_t>(~wire::internet_checksum(layout.addresses()));
              const std::uint16_t sum = wire::internet_checksum(
                  datagram, addresses + wire::kIpProtocolUdp + static_cast<std::uint32_t>(datagram.size()));
              wire::Writer{MutableBytes{frame}.subspan(40)}.write<2>(sum);
            }}},
      {"it takes most of the patience to answer", {.delay = CorePeer::kPatience / 2}},
  };
}

}  // namespace rocemu::test
