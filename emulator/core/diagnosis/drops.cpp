// Why a port has dropped packets, and which of those drops nothing else would tell of.
#include "emulator/abi/names.hpp"
#include "emulator/core/diagnosis/examiner.hpp"
#include "emulator/core/diagnosis/verdicts.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

using transport::Counter;
using transport::Drop;

std::string vlan_name(const std::optional<wire::VlanTag>& tag) {
  return vlan_id(tag) != 0 ? fmt::format("VLAN {}", vlan_id(tag)) : "no VLAN";
}

Verdict judge_pkey(const Drop& drop, std::string_view what) {
  const std::uint16_t pkey = drop.headers.bth.pkey;
  if (drop.headers.bth.dest_qp == wire::kManagementQp)
    return blame(Cause::kPkeyMismatch, "{} had the P_Key {:#06x}, which the port does not accept", what,
                 pkey);
  return blame(Cause::kPkeyMismatch, "{} had the P_Key {:#06x}, and their QP has {:#06x}{}", what, pkey,
               drop.own_value,
               pkey == drop.own_value ? ": two limited members cannot talk to each other" : "");
}

Verdict judge_state(const device::Device& device, const Drop& drop, std::string_view what) {
  const auto state = static_cast<abi::QpState>(drop.own_value);
  return blame(state == abi::QpState::kError ? Cause::kPeerGone : Cause::kPeerNotReady,
               "{} came while QP {} on {} was in {}", what, drop.headers.bth.dest_qp, device.name(), state);
}

/// Explains a drop by the network or by the port itself, before any QP saw the packet.
std::optional<Verdict> judge_network_drop(const device::Port& port, const Drop& drop, std::string_view what) {
  switch (drop.reason) {
    case Counter::kDropBadIcrc:
      return blame(
          Cause::kBadIcrc,
          "{} came with a wrong ICRC: something on the way damages them, or the sender computes it wrongly",
          what);
    case Counter::kDropByRule: return blame(Cause::kLoss, "a fault rule has dropped {}", what);
    case Counter::kDropQueueFull: return blame(Cause::kLoss, "a full queue has dropped {}", what);
    case Counter::kDropUnsent:
      if (drop.payload_size <= wire::kMinMtu)
        return blame(Cause::kLoss, "the link of {} has refused to send {}", port.device_name, what);
      return blame(Cause::kLoss,
                   "the link of {} has refused to send {}, as a veth does if its other end has a smaller "
                   "MTU: the last was {}",
                   port.device_name, what, name_ip_packet(drop.payload_size, drop.ip_size));
    case Counter::kDropLinkDown:
      return blame(Cause::kLinkDown, "{} met a port that was down{}", what,
                   port.node.empty() ? "" : ", on " + port.node);
    case Counter::kDropDeviceRemoved:
      return blame(Cause::kPeerGone, "{} met a device that has been removed", what);
    case Counter::kDropNoNeighbour:
      return blame(Cause::kNoNeighbour,
                   "{} could not leave: there was no route to {}, or its next hop did not answer", what,
                   drop.destination);
    case Counter::kDropTooLarge:
      return blame(Cause::kMtuMismatch, "{} could not leave {}, whose link has the MTU {}: the last was {}",
                   what, port.device_name, drop.own_value, name_ip_packet(drop.payload_size, drop.ip_size));
    case Counter::kDropWrongIp:
      return blame(Cause::kWrongGid, "{} went to {}, which is not an address of {}", what, drop.destination,
                   port.device_name);
    default: break;
  }
  if (!port.has_address(drop.destination)) return std::nullopt;
  if (drop.reason == Counter::kDropWrongVlan)
    return blame(Cause::kVlanMismatch, "{} came on {}, and {} is on {}", what, vlan_name(drop.vlan),
                 port.device_name, vlan_name(port.vlan));
  if (drop.reason == Counter::kDropWrongMac)
    return blame(Cause::kNoNeighbour, "{} went to a MAC address that is not the {} of {}{}", what, port.mac,
                 port.device_name, arp_advice(port));
  return std::nullopt;
}

/// Whether the daemon has a QP or an rdma_cm id that fails or stalls because of the drop, and is explained
/// then.
bool is_reported_elsewhere(const device::Port& port, const Drop& drop, bool was_leaving) {
  const wire::Bth& bth = drop.headers.bth;
  const wire::Service service = bth.opcode.service();
  if (bth.dest_qp == wire::kManagementQp) return !port.is_on_wire();
  if (service == wire::Service::kUd || service == wire::Service::kUc) return false;
  // A lost CNP harms nobody.
  if (service == wire::Service::kCnp || !port.is_on_wire()) return true;
  const bool concerns_our_requester = was_leaving != bth.opcode.is_response();
  return concerns_our_requester || drop.reason == Counter::kDropInvalidRequest ||
         drop.reason == Counter::kDropAccessDenied || drop.reason == Counter::kDropReceiveError;
}

std::optional<abi::QpType> type_of(const wire::Bth& bth) {
  switch (bth.opcode.service()) {
    case wire::Service::kRc: return abi::QpType::kRc;
    case wire::Service::kUc: return abi::QpType::kUc;
    case wire::Service::kUd: return abi::QpType::kUd;
    default: return std::nullopt;
  }
}

std::optional<Incident> report_drop(const device::Device& device, const device::Port& port,
                                    const Drop& drop) {
  const wire::Bth& bth = drop.headers.bth;
  const bool was_leaving = !port.has_address(drop.destination) && port.has_address(drop.source);
  if (is_reported_elsewhere(port, drop, was_leaving)) return std::nullopt;
  const bool is_mad = bth.dest_qp == wire::kManagementQp;
  std::optional<Verdict> verdict =
      judge_drop(device, port, drop, is_mad ? "connection messages" : "the packets");
  if (!verdict) return std::nullopt;
  if (!drop.rejection) verdict->peer_reason = describe(drop.reason);
  const wire::Qpn sender = drop.headers.deth.source_qp;
  return Incident{
      .kind = Incident::Kind::kDrops,
      .verdict = *verdict,
      .device = device.name(),
      .qpn = was_leaving ? sender : bth.dest_qp,
      .type = type_of(bth),
      .peer = was_leaving ? drop.destination : drop.source,
      .peer_qpn = was_leaving ? bth.dest_qp : sender,
      .operation = fmt::format("{} {}", was_leaving ? "its own" : "the peer's", bth.opcode.name()),
      .psn = bth.psn,
      .attempts = drop.packets,
      .time = drop.last_time};
}

}  // namespace

std::optional<Verdict> judge_drop(const device::Device& device, const device::Port& port, const Drop& drop,
                                  std::string_view what) {
  const wire::Bth& bth = drop.headers.bth;
  if (drop.rejection && drop.rejection->cause == transport::RejectionCause::kRestOfMessage)
    return std::nullopt;
  if (drop.rejection && drop.reason != Counter::kDropUnknownQp)
    return judge_rejection(device, bth.dest_qp, *drop.rejection, bth.opcode);
  switch (drop.reason) {
    case Counter::kDropBadPkey: return judge_pkey(drop, what);
    case Counter::kDropQpState: return judge_state(device, drop, what);
    case Counter::kDropBadQkey:
      if (bth.dest_qp == wire::kManagementQp)
        return blame(Cause::kQkeyMismatch, "{} had the Q_Key {:#010x}, which is not that of QP 1", what,
                     drop.headers.deth.qkey);
      return blame(Cause::kQkeyMismatch, "{} had the Q_Key {:#010x}, and this QP has {:#010x}", what,
                   drop.headers.deth.qkey, drop.own_value);
    case Counter::kDropUnknownQp:
      if (drop.rejection || device.destroyed_qps().peer_of(bth.dest_qp))
        return blame(Cause::kPeerGone, "{} came after QP {} on {} was destroyed, or its program had exited",
                     what, bth.dest_qp, device.name());
      return blame(Cause::kWrongQpNumber, "{} went to QP {}, and {} has no such QP", what, bth.dest_qp,
                   device.name());
    case Counter::kDropWrongTransport:
      return blame(Cause::kWrongQpNumber, "{} had the opcode {}, and QP {} on {} is of another type", what,
                   bth.opcode, bth.dest_qp, device.name());
    case Counter::kDropWrongPeer:
    case Counter::kDropWrongPort:
    case Counter::kDropBadMigration:
      return blame(Cause::kWrongGid, "{} went from {} to {}, which is not the path of QP {} on {}", what,
                   drop.source, drop.destination, bth.dest_qp, device.name());
    case Counter::kDropBadLength:
    case Counter::kDropBadMad:
      return blame(Cause::kBadPacket, "{} were malformed, and counted as {}", what, drop.reason);
    case Counter::kDropForgottenDuplicate:
      return blame(
          Cause::kPsnMismatch,
          "{} asked again for PSN {}, which QP {} on {} does not remember: compare sq_psn with its rq_psn, "
          "and max_rd_atomic with its max_dest_rd_atomic",
          what, bth.psn, bth.dest_qp, device.name());
    case Counter::kDropCmBacklogFull:
      return blame(Cause::kPeerNotReady, "{} found the listener's backlog full", what);
    default: return judge_network_drop(port, drop, what);
  }
}

Verdict judge_unread(const device::Port& port, Counter reason, std::uint64_t frames) {
  const std::string what = count_of(frames, "frame");
  switch (reason) {
    case Counter::kDropMissed:
      return blame(Cause::kLoss, "{} has missed {}, since its receive ring was full", port.device_name, what);
    case Counter::kDropUnsent:
      return blame(Cause::kLoss, "the link of {} has refused to send {}", port.device_name, what);
    case Counter::kDropLinkDown:
      return blame(Cause::kLinkDown, "{} could not leave {}, whose link was down", what,
                   port.device_on_node());
    default:
      return blame(Cause::kBadPacket, "{} could not read {}, and has counted that as {}", port.device_name,
                   what, reason);
  }
}

std::vector<Incident> Examiner::drops(const device::Device& device) {
  std::vector<Incident> incidents;
  for (const device::Port& port : device.ports()) {
    port.drops.for_each([&](const Drop& drop) {
      if (std::optional<Incident> incident = report_drop(device, port, drop))
        incidents.push_back(std::move(*incident));
    });
    for (const auto& [reason, unread] : port.drops.unread())
      incidents.push_back({.kind = Incident::Kind::kDrops,
                           .verdict = judge_unread(port, reason, unread.frames),
                           .device = device.name(),
                           .attempts = unread.frames,
                           .time = unread.last_time});
  }
  std::ranges::stable_sort(incidents, {}, &Incident::time);
  return incidents;
}

}  // namespace rocemu::diagnosis
