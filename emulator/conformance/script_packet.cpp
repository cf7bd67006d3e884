#include "emulator/conformance/script_packet.hpp"

#include "emulator/conformance/verdict.hpp"
#include "wire/congestion.hpp"
#include "wire/frame_draft.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::conformance {

std::vector<std::byte> ScriptPacket::frame(wire::Route route) const {
  route.traffic_class = traffic_class;
  route.hop_limit = hop_limit;
  route.source_port = source_port;
  const wire::HeaderTemplate outer{route};
  std::vector<std::byte> bytes(wire::kMaxFrameSize + payload.size());
  const wire::FrameDraft draft{bytes, outer, *this, payload.size()};
  copy_bytes(payload, draft.payload());
  // The version is in the low bits of the BTH's second byte.
  if (change == FrameChange::kOtherVersion)
    bytes.at(outer.udp_offset() + wire::kUdpHeaderSize + 1) |= std::byte{1};
  wire::seal(draft.ip_packet());
  if (change == FrameChange::kBadIcrc) draft.ip_packet().back() ^= std::byte{1};
  if (change == FrameChange::kFlippedPayloadBit) draft.payload().back() ^= std::byte{1};
  bytes.resize(draft.bytes().size());
  if (change == FrameChange::kTrailer) bytes.insert(bytes.end(), 6, std::byte{0xA5});
  return bytes;
}

std::string describe(const ScriptPacket& packet) {
  constexpr std::array kChanges{"", ", with a bad ICRC", ", damaged after its ICRC was computed",
                                ", of transport version 1", ", with bytes after the IP packet"};
  std::string text =
      fmt::format("{} PSN {}{}", packet.bth.opcode, packet.bth.psn, describe_extensions(packet));
  if (!packet.payload.empty()) text += fmt::format(", payload {}", packet.payload.size());
  if (packet.bth.pkey != wire::kDefaultPkey) text += fmt::format(", P_Key {:#06x}", packet.bth.pkey);
  if ((packet.traffic_class & wire::kEcnMask) == wire::kEcnCongested) text += ", marked CE";
  return text + kChanges.at(static_cast<std::size_t>(packet.change));
}

Packets segment(const ScriptPacket& model, Bytes data, std::uint32_t mtu) {
  const wire::Opcode whole = model.bth.opcode;
  const auto length = static_cast<std::uint32_t>(data.size());
  Packets packets(wire::packets_for(length, mtu), model);
  for (std::uint32_t index = 0; index < packets.size(); ++index) {
    ScriptPacket& packet = packets[index];
    const bool is_last = index + 1 == packets.size();
    const wire::Position position = wire::position_in_message(index == 0, is_last);
    packet.bth.opcode = wire::Opcode::for_data(whole.service(), whole.family(), position,
                                               whole.has(wire::Extension::kImmediate));
    if (is_last && whole.has(wire::Extension::kIeth))
      packet.set_operation(index == 0 ? whole.operation() : wire::Operation::kSendLastInvalidate);
    packet.bth.psn = model.bth.psn + index;
    packet.bth.ack_request = model.bth.ack_request && is_last;
    const Bytes part = data.subspan(std::size_t{index} * mtu, wire::payload_size_at(length, mtu, index));
    packet.payload.assign(part.begin(), part.end());
  }
  return packets;
}

void expect_same(ScriptPacket expected, const ScriptPacket& seen) {
  // Credits and the MSN have cases of their own, and a fetch-and-add has no use for its compare field.
  if (seen.aeth.syndrome.kind() == wire::SyndromeKind::kAck) expected.aeth = seen.aeth;
  if (expected.bth.opcode.operation() == wire::Operation::kFetchAdd)
    expected.atomic.compare = seen.atomic.compare;
  if (expected.bth.opcode != seen.bth.opcode || expected.bth.psn != seen.bth.psn ||
      describe_extensions(expected) != describe_extensions(seen) ||
      expected.payload.size() != seen.payload.size())
    throw CaseFailure{describe(expected), describe(seen)};
  if (expected.payload != seen.payload)
    throw CaseFailure{describe(expected),
                      "other data in it: " + first_difference(expected.payload, seen.payload)};
}

std::string first_difference(Bytes expected, Bytes seen) {
  const auto [right, wrong] = std::ranges::mismatch(expected, seen);
  return fmt::format("byte {} is {:#04x} and not {:#04x}", right - expected.begin(),
                     std::to_integer<unsigned>(*wrong), std::to_integer<unsigned>(*right));
}

}  // namespace rocemu::conformance
