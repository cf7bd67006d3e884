#include "wire/format.hpp"

#include <initializer_list>

namespace rocemu::wire {
namespace {

template <typename Enum>
std::string_view name_at(Enum value, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? std::data(names)[index] : "reserved";
}

}  // namespace

std::string_view describe(Service service) {
  return name_at(service, {"RC", "UC", "RD", "UD", "CNP", "XRC", "reserved", "vendor"});
}

std::string_view describe(Operation operation) {
  const std::string_view name = Opcode{Service::kRc, operation}.name();
  return name.empty() ? "reserved" : name;
}

std::string_view describe(Family family) {
  return name_at(family, {"undefined", "send", "write", "read-request", "atomic", "flush", "atomic-write",
                          "read-response", "acknowledge", "atomic-acknowledge", "congestion-notice"});
}

std::string_view describe(Position position) {
  return name_at(position, {"first", "middle", "last", "only"});
}

std::string_view describe(Extension extension) {
  return name_at(extension, {"XRCETH", "DETH", "FETH", "RETH", "AtomicETH", "AtomicMasks", "AETH",
                             "AtomicAckETH", "ImmDt", "IETH"});
}

std::string_view describe(SyndromeKind kind) { return name_at(kind, {"ACK", "RNR-NAK", "reserved", "NAK"}); }

std::string_view describe(NakCode code) {
  return name_at(code, {"sequence-error", "invalid-request", "remote-access-error",
                        "remote-operational-error", "invalid-rd-request"});
}

std::string_view describe(ParseError error) {
  return name_at(error, {"not-roce", "truncated", "bad-ip-header", "bad-ip-checksum", "fragment",
                         "bad-length", "bad-transport-version"});
}

std::string describe(Psn psn) { return fmt::format("{:#08x}", psn.raw()); }

std::string describe(Qpn qpn) { return fmt::format("{:#08x}", raw(qpn)); }

std::string describe(Opcode opcode) {
  if (opcode.name().empty()) return fmt::format("{} reserved-{:#04x}", opcode.service(), opcode.raw());
  return fmt::format("{} {}", opcode.service(), opcode.name());
}

std::string describe(Syndrome syndrome) {
  switch (syndrome.kind()) {
    case SyndromeKind::kAck:
      if (const std::optional<std::uint32_t> credits = syndrome.credits())
        return fmt::format("ACK(credits={})", *credits);
      return "ACK";
    case SyndromeKind::kReceiverNotReady:
      return fmt::format("RNR-NAK({}us)", rnr_delay(syndrome.code()).count());
    case SyndromeKind::kNak: return fmt::format("NAK({})", syndrome.nak_code());
    case SyndromeKind::kReserved: break;
  }
  return fmt::format("reserved-{:#04x}", syndrome.raw());
}

std::string describe(const Bth& bth) {
  return fmt::format(
      "BTH{{opcode={}, solicited={:d}, migrated={:d}, pkey={:#06x}, fecn={:d}, becn={:d}, dest_qp={}, "
      "ack_request={:d}, psn={}}}",
      bth.opcode, bth.solicited, bth.migrated, bth.pkey, bth.fecn, bth.becn, bth.dest_qp, bth.ack_request,
      bth.psn);
}

std::string describe(const XrcEth& xrceth) {
  return fmt::format("XRCETH{{srq_number={:#08x}}}", xrceth.srq_number);
}

std::string describe(const Deth& deth) {
  return fmt::format("DETH{{qkey={:#010x}, source_qp={}}}", deth.qkey, deth.source_qp);
}

std::string describe(const Feth& feth) {
  return fmt::format("FETH{{scope={}, placement={}}}", feth.scope, feth.placement);
}

std::string describe(const Reth& reth) {
  return fmt::format("RETH{{address={:#x}, rkey={:#010x}, length={}}}", reth.address, reth.rkey, reth.length);
}

std::string describe(const AtomicEth& atomic) {
  return fmt::format("AtomicETH{{address={:#x}, rkey={:#010x}, swap_or_add={:#x}, compare={:#x}}}",
                     atomic.address, atomic.rkey, atomic.swap_or_add, atomic.compare);
}

std::string describe(const AtomicMasks& masks) {
  return fmt::format("AtomicMasks{{swap_or_boundary={:#x}, compare={:#x}}}", masks.swap_or_boundary,
                     masks.compare);
}

std::string describe(const Aeth& aeth) {
  return fmt::format("AETH{{syndrome={}, msn={}}}", aeth.syndrome, aeth.msn);
}

std::string describe(const AtomicAckEth& atomic_ack) {
  return fmt::format("AtomicAckETH{{original={:#x}}}", atomic_ack.original);
}

std::string describe(const Immediate& immediate) {
  return fmt::format("ImmDt{{value={:#010x}}}", immediate.value);
}

std::string describe(const Ieth& ieth) { return fmt::format("IETH{{rkey={:#010x}}}", ieth.rkey); }

std::string describe(const TransportHeaders& headers) {
  return describe(headers.bth) + describe_extensions(headers);
}

std::string describe_extensions(const TransportHeaders& headers) {
  std::string text;
  const auto add = [&](Extension extension, const auto& header) {
    if (headers.bth.opcode.has(extension)) text += ' ' + describe(header);
  };
  add(Extension::kXrcEth, headers.xrceth);
  add(Extension::kDeth, headers.deth);
  add(Extension::kFeth, headers.feth);
  add(Extension::kReth, headers.reth);
  add(Extension::kAtomicEth, headers.atomic);
  add(Extension::kAtomicMasks, headers.atomic.masks);
  add(Extension::kAeth, headers.aeth);
  add(Extension::kAtomicAckEth, headers.atomic_ack);
  add(Extension::kImmediate, headers.immediate);
  add(Extension::kIeth, headers.ieth);
  return text;
}

std::string describe(const VlanTag& vlan) {
  return fmt::format("VLAN{{id={}, priority={}}}", vlan.id, vlan.priority);
}

std::string describe(const Route& route) {
  return fmt::format(
      "Ethernet{{source={}, destination={}}} {}IPv{}{{source={}, destination={}, traffic_class={}, "
      "hop_limit={}{}}} "
      "UDP{{source_port={}}}",
      route.source_mac, route.destination_mac, route.vlan ? describe(*route.vlan) + ' ' : "",
      route.source.is_v4() ? 4 : 6, route.source, route.destination, route.traffic_class, route.hop_limit,
      route.source.is_v4() ? "" : fmt::format(", flow_label={:#07x}", route.flow_label), route.source_port);
}

std::string describe(const Packet& packet) {
  return fmt::format("{} {} payload={} icrc={:#010x}", packet.route, packet.headers, packet.payload.size(),
                     packet.icrc);
}

}  // namespace rocemu::wire
