// What a port on a wire can tell with no sight of the peer: from its own changes, and from which packets
// pass.
#include "emulator/core/diagnosis/verdicts.hpp"
#include "wire/format.hpp"
#include "wire/message_rules.hpp"

namespace rocemu::diagnosis {
namespace {

/// The oldest unacknowledged packet, or for a read the response that is awaited.
struct AwaitedPacket {
  static std::optional<AwaitedPacket> of(const transport::QueuePair& pair) {
    const transport::QpContext& qp = pair.context();
    const transport::SendWqe* wqe = qp.sq.oldest();
    const std::optional<transport::RequesterView> requester = pair.requester();
    if (wqe == nullptr || !requester) return std::nullopt;
    const abi::OperationKind kind = wqe->kind();
    if (kind != abi::OperationKind::kRead && wqe->is_rd_atomic()) return std::nullopt;

    const auto index = static_cast<std::uint32_t>(requester->acknowledged_packets - wqe->first_packet);
    const std::uint32_t payload = wire::payload_size_at(wqe->length, qp.path.mtu(), index);
    const wire::Family data = kind == abi::OperationKind::kSend ? wire::Family::kSend : wire::Family::kWrite;
    // The response to a read that is resumed starts anew.
    const wire::Position position = wire::position_in_message(
        index == 0 || wqe->is_rd_atomic(), wqe->first_packet + index + 1 == wqe->end_packet);
    const auto opcode =
        wire::Opcode::for_data(qp.path.service(), wqe->is_rd_atomic() ? wire::Family::kReadResponse : data,
                               position, has_immediate(wqe->request.opcode));
    const std::size_t headers =
        (qp.path.route().source.is_v4() ? wire::kIpv4HeaderSize : wire::kIpv6HeaderSize) +
        wire::kUdpHeaderSize + wire::Bth::kSize + opcode.extension_bytes() + (-payload % 4) + wire::kIcrcSize;
    return AwaitedPacket{payload, payload + headers};
  }

  std::string name() const { return name_ip_packet(payload, ip_size); }

  std::uint32_t payload = 0;
  std::size_t ip_size = 0;
};

/// An answer to a PSN that was never sent shows where the peer believes the stream to be.
std::optional<Verdict> check_replies(const transport::QpContext& qp,
                                     const transport::RequesterView& requester) {
  const std::optional<transport::PacketHistory::Entry>& reply = qp.diagnostics.history().last_reply();
  if (!reply || reply->psn.since(requester.unacknowledged_psn) < requester.outstanding_packets)
    return std::nullopt;
  const wire::Psn wanted = reply->psn + (reply->syndrome.kind() == wire::SyndromeKind::kAck ? 1 : 0);
  if (wanted == requester.unacknowledged_psn) return std::nullopt;
  return blame(Cause::kPsnMismatch, "this QP's sq_psn is {}, but the peer's answers show that it expects {}",
               requester.unacknowledged_psn, wanted);
}

/// A sequence NAK for the oldest packet shows that a later one has arrived without it.
bool was_overtaken(const transport::QpContext& qp, const transport::RequesterView& requester) {
  const std::optional<transport::PacketHistory::Entry>& reply = qp.diagnostics.history().last_reply();
  return reply && reply->psn == requester.unacknowledged_psn && reply->syndrome.is_sequence_nak();
}

}  // namespace

Verdict judge_silent_wire(const transport::QueuePair& pair, const device::Port& port, const Peer& peer,
                          bool has_worked) {
  const transport::QpContext& qp = pair.context();
  const transport::RequesterView requester = pair.requester().value_or(transport::RequesterView{});
  if (const std::optional<Verdict> verdict = has_worked ? std::nullopt : check_replies(qp, requester))
    return *verdict;

  const bool is_managed = port.cm().has_connection(peer.address, peer.qpn);
  // Every link that can carry RoCE at all carries the smallest MTU, and so does a connection message.
  const std::uint32_t passed = std::max(requester.largest_delivered, wire::kMinMtu);
  std::optional<AwaitedPacket> large = AwaitedPacket::of(pair);
  if (large && large->payload <= passed) large.reset();

  if (large && was_overtaken(qp, requester) && requester.attempts > 2)
    return blame(
        Cause::kMtuMismatch,
        "a later packet has reached the peer, but {} has not in {} attempts, and none so large ever has: a "
        "link on the way seems to have a smaller MTU",
        large->name(), requester.attempts);
  if (large && (has_worked || is_managed))
    return blame(
        has_worked ? Cause::kLoss : Cause::kNoAnswer,
        "small packets have passed both ways, but nothing so large as {}: check the MTU of each link on "
        "the way, and that the peer's QP is still there",
        large->name());
  if (has_worked)
    return blame(
        Cause::kLoss,
        "the peer has answered before, so the packets or their answers were lost, or its QP is gone");
  if (is_managed)
    return blame(
        Cause::kNoAnswer,
        "rdma_cm has connected this QP to {}, but nothing has come back since: that QP is gone or was never "
        "brought to RTR, or something on the way drops its packets",
        peer.name());
  return blame(
      Cause::kNoAnswer,
      "nothing has ever come back from {}: check dest_qp_num, the GIDs and the P_Key, and that the peer is "
      "in RTR{}{}",
      peer.name(), large ? fmt::format("; the MTU of each link must also allow {}", large->name()) : "",
      arp_advice(port));
}

std::optional<Verdict> check_link_mtu(const transport::QueuePair& pair) {
  const transport::PortSettings& port = pair.context().path.port();
  const std::optional<AwaitedPacket> packet = AwaitedPacket::of(pair);
  if (!port.is_on_wire() || !packet || packet->ip_size <= port.link_mtu ||
      port.has_address(pair.context().path.route().destination))
    return std::nullopt;
  return blame(Cause::kMtuMismatch,
               "the MTU of the link of {} has been lowered to {}, and this QP's path_mtu of {} makes {}",
               port.device_name, port.link_mtu, pair.context().path.mtu(), packet->name());
}

std::optional<Verdict> judge_port_change(const transport::QpContext& qp) {
  const transport::PortSettings& port = qp.path.port();
  if (!port.is_on_wire() || qp.attributes.path_mtu == 0) return std::nullopt;
  if (!port.has_address(qp.path.route().source))
    return blame(Cause::kWrongGid, "this QP sends from {}, and {} no longer has that address",
                 qp.path.route().source, port.device_name);
  if (qp.attributes.path_mtu <= port.mtu) return std::nullopt;
  return blame(
      Cause::kMtuMismatch,
      "the MTU of the link of {} has been lowered to {}, and this QP's path_mtu of {} needs up to {} with "
      "its headers",
      port.device_name, port.link_mtu, qp.attributes.path_mtu,
      qp.attributes.path_mtu + wire::kLongestHeaders);
}

std::string name_ip_packet(std::size_t payload, std::size_t ip_size) {
  return fmt::format("an IP packet of {} bytes ({} of payload and {} of headers)", ip_size, payload,
                     ip_size - payload);
}

std::string arp_advice(const transport::PortSettings& port) {
  const std::optional<std::string> competitor =
      port.find_competing_arp_interface ? port.find_competing_arp_interface() : std::nullopt;
  if (!competitor) return {};
  return fmt::format(
      "; {} also answers ARP for this port, so the peer may be sending there until "
      "net.ipv4.conf.all.arp_ignore is 1",
      *competitor);
}

}  // namespace rocemu::diagnosis
