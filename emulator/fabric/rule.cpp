#include "emulator/fabric/rule.hpp"

#include <algorithm>
#include <ranges>

#include "wire/mad.hpp"

namespace rocemu::fabric {
namespace {

/// An access NAK needs a packet with an rkey, and an RNR NAK needs one that consumes a receive WQE.
bool can_be_refused(Action action, wire::Opcode opcode) {
  using wire::Extension;
  if (action == Action::kAccessNak) return opcode.has(Extension::kReth) || opcode.has(Extension::kAtomicEth);
  return opcode.family() == wire::Family::kSend ? opcode.starts_message() : opcode.has(Extension::kImmediate);
}

}  // namespace

bool PacketKinds::contain(const wire::Packet& packet) const {
  const bool is_ack = packet.headers.aeth.syndrome.kind() == wire::SyndromeKind::kAck;
  if ((only == Only::kAcks && !is_ack) || (only == Only::kNaks && is_ack)) return false;
  return opcodes[packet.opcode().raw()] &&
         (only != Only::kCmMessages || packet.headers.bth.dest_qp == wire::kManagementQp);
}

bool FaultRule::can_select_an_opcode() const {
  if (!kinds || !forces_nak()) return true;
  return std::ranges::any_of(std::views::iota(std::size_t{0}, kinds->opcodes.size()), [&](std::size_t raw) {
    return kinds->opcodes[raw] && can_be_refused(action, wire::Opcode{static_cast<std::uint8_t>(raw)});
  });
}

bool FaultRule::selects(Direction way, const Endpoint& here, const Endpoint& there) const {
  const bool is_at_place = direction.value_or(way) == way && (device.empty() || device == here.device) &&
                           port.value_or(here.port) == here.port;
  const bool is_between = (peer_device.empty() || peer_device == there.device) &&
                          peer_address.value_or(there.address) == there.address &&
                          (!qpn || qpn == here.qpn || qpn == there.qpn);
  return is_at_place && is_between;
}

bool FaultRule::selects(const wire::Packet& packet) const {
  return (!kinds || kinds->contain(packet)) &&
         (!psns || packet.psn().since(psns->first) <= psns->second.since(psns->first)) &&
         (!forces_nak() || can_be_refused(action, packet.opcode()));
}

bool FaultRule::selects(const transport::TakenWqe& wqe, const Endpoint& here) const {
  const bool needs_response = status >= abi::WcStatus::kBadResponse;
  return action == Action::kFailWqe && (device.empty() || device == here.device) &&
         port.value_or(here.port) == here.port && qpn.value_or(here.qpn) == here.qpn &&
         (!needs_response || (is_reliable(wqe.type) && wqe.psn));
}

bool FaultRule::selects(const abi::JudgeCall& made, std::string_view its_device) const {
  return call == made.call && site.value_or(made.site) == made.site &&
         (device.empty() || device == its_device);
}

}  // namespace rocemu::fabric
