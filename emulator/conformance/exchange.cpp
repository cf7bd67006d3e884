#include "emulator/conformance/exchange.hpp"

#include "wire/frame_layout.hpp"

namespace rocemu::conformance {
namespace {

/// No case draws a tenth as many from a sound peer.
constexpr std::size_t kFlood = 4096;
constexpr std::size_t kMostSteps = 100;

FrameExchange::Lane lane_of(const ScriptPacket& packet) {
  using enum FrameExchange::Lane;
  if (packet.bth.dest_qp == wire::kManagementQp) return kMads;
  if (packet.family() == wire::Family::kCnp) return kCnps;
  return packet.bth.opcode.is_response() ? kResponses : kRequests;
}

bool has_wrong_udp_checksum(const wire::Packet& packet) {
  const Bytes datagram{packet.ip_header.data() + packet.ip_header.size(),
                       packet.covered.size() - packet.ip_header.size() + wire::kIcrcSize};
  if (wire::Reader{datagram.subspan(6)}.read<std::uint16_t>() == 0) return false;
  auto sum = static_cast<std::uint32_t>(wire::kIpProtocolUdp + datagram.size());
  for (const wire::IpAddress& address : {packet.route.source, packet.route.destination})
    sum += static_cast<std::uint16_t>(~wire::internet_checksum(address.bytes()));
  return wire::internet_checksum(datagram, sum) != 0;
}

void check_envelope(const wire::Packet& packet, const ScriptPacket& named, const wire::Route& to_peer) {
  if (!packet.has_good_icrc()) {
    throw CaseFailure{fmt::format("the ICRC {:#010x}", wire::compute_icrc(packet.covered)),
                      fmt::format("{:#010x} on {}", packet.icrc, named)};
  }
  if (named.family() == wire::Family::kUndefined) throw CaseFailure{"a defined opcode", describe(named)};
  if (!wire::is_default_partition(named.bth.pkey)) throw CaseFailure{"the default P_Key", describe(named)};
  if (has_wrong_udp_checksum(packet))
    throw CaseFailure{"a UDP checksum that is right or zero", "a wrong one"};
  if (packet.route.hop_limit == 0) throw CaseFailure{"a hop limit above 0", "0"};
  if (packet.route.source_mac.is_multicast())
    throw CaseFailure{"a host's MAC address as the source", describe(packet.route.source_mac)};
  expect_equal("the destination MAC address", to_peer.source_mac, packet.route.destination_mac);
  expect_equal("the VLAN", vlan_id(to_peer.vlan), vlan_id(packet.route.vlan));
}

}  // namespace

void FrameExchange::start_afresh() {
  for (std::size_t count = 0; count < 2 * kFlood && port_.receive({}); ++count) {
  }
  lanes_ = {};
}

void FrameExchange::send(const ScriptPacket& packet) {
  add({CaseStep::Kind::kToPeer, now(), describe(packet), packet.frame(port_.route())});
  port_.send(steps_.back().frame);
}

void FrameExchange::send(const wire::Mad& mad, std::uint32_t qkey) {
  ScriptPacket packet{{wire::Service::kUd, wire::Operation::kSendOnly}, wire::kManagementQp, {}};
  packet.deth = {.qkey = qkey, .source_qp = wire::kManagementQp};
  const auto bytes = serialize(mad);
  packet.payload.assign(bytes.begin(), bytes.end());
  send(packet);
  steps_.back().text =
      fmt::format("CM {}{}", mad.name(), qkey != wire::kManagementQkey ? ", with a bad Q_Key" : "");
}

std::optional<ScriptPacket> FrameExchange::receive(Lane lane, Time deadline) {
  std::deque<ScriptPacket>& waiting = lanes_.at(static_cast<std::size_t>(lane));
  read_until(deadline, [&] { return !waiting.empty(); });
  if (waiting.empty()) return std::nullopt;
  ScriptPacket packet = std::move(waiting.front());
  waiting.pop_front();
  return packet;
}

void FrameExchange::wait_until(Time deadline) {
  read_until(deadline, [] { return false; });
}

// If the tester itself was held up, the answer may have come in time and still lie in the port. So reading
// goes on after the deadline, but not for as long as some other host keeps sending.
void FrameExchange::read_until(Time deadline, const std::function<bool()>& is_done) {
  for (std::size_t late = 0; late < kFlood && !is_done(); late += now() > deadline ? 1U : 0U) {
    const std::optional<TimedFrame> frame = port_.receive(deadline);
    if (!frame) return;
    is_from_peer(frame->bytes) ? sort(*frame) : note_other(*frame);
  }
}

bool FrameExchange::is_from_peer(Bytes frame) const {
  const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame);
  const wire::Route route = port_.route();
  return layout && layout->is_roce() && wire::IpAddress::from_bytes(layout->source()) == route.destination &&
         wire::IpAddress::from_bytes(layout->destination()) == route.source;
}

// A design that gets an address or the UDP port wrong must not seem silent.
void FrameExchange::note_other(const TimedFrame& frame) {
  constexpr std::size_t kMostNoted = 8;
  const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame.bytes);
  if (!layout || layout->source_mac() != port_.route().destination_mac ||
      (layout->is_ip && layout->protocol != wire::kIpProtocolUdp) || ++others_ > kMostNoted)
    return;
  last_other_ = "a frame that is not RoCE for the tester: " + describe(*layout);
  add({CaseStep::Kind::kFromPeer, frame.time, last_other_, frame.bytes});
}

void FrameExchange::sort(const TimedFrame& frame) {
  add({CaseStep::Kind::kFromPeer, frame.time, "a malformed frame", frame.bytes});
  if (++frames_from_peer_ > kFlood)
    throw CaseFailure{"only the packets that the case calls for", fmt::format("a flood of over {}", kFlood)};
  wire::Packet parsed;
  if (const std::optional<wire::ParseError> error = parse(frame.bytes, parsed))
    throw CaseFailure{"a well-formed packet", fmt::format("a malformed frame: {}", *error)};

  ScriptPacket packet;
  static_cast<wire::TransportHeaders&>(packet) = parsed.headers;
  packet.payload.assign(parsed.payload.begin(), parsed.payload.end());
  packet.traffic_class = parsed.route.traffic_class;
  packet.time = frame.time;
  steps_.back().text = describe(packet);

  bool is_ours = packet.bth.dest_qp == names.qpn;
  if (wire::Mad mad; lane_of(packet) == Lane::kMads && !parse_mad(packet.payload, mad)) {
    steps_.back().text = fmt::format("CM {}", mad.name());
    is_ours = take_mad(mad);
  } else if (!is_ours) {
    steps_.back().text += fmt::format(", for the other QP {}", packet.bth.dest_qp);
    ++strays_;
  }
  if (!is_ours) return;
  check_envelope(parsed, packet, port_.route());
  lanes_.at(static_cast<std::size_t>(lane_of(packet))).push_back(std::move(packet));
}

bool FrameExchange::take_mad(const wire::Mad& mad) {
  if (mad.receiver() == names.comm_id || mad.receiver() == names.second_comm_id) return true;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&mad.message);
      request != nullptr && static_cast<std::uint16_t>(request->service_id) == names.port)
    return true;
  steps_.back().text += ", for another connection";
  // The peer would go on asking to end the connection of an earlier case.
  if (std::holds_alternative<wire::DisconnectRequest>(mad.message))
    send({mad.transaction, wire::DisconnectReply{.sender = mad.receiver(), .receiver = mad.sender()}});
  else
    ++strays_;
  return false;
}

std::string FrameExchange::silence() const {
  for (const std::deque<ScriptPacket>& waiting : lanes_) {
    if (!waiting.empty()) return "only " + describe(waiting.front());
  }
  if (strays_ == 0 && others_ > 0) return "only " + last_other_;
  return strays_ > 0 ? "only packets for another QP or connection" : "nothing";
}

void FrameExchange::add(CaseStep step) {
  steps_.push_back(std::move(step));
  if (steps_.size() > kMostSteps) steps_.pop_front();
}

}  // namespace rocemu::conformance
