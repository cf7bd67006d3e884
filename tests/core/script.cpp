#include "tests/core/script.hpp"

#include <cstring>
#include <iterator>

#include "tests/support/frames.hpp"
#include "wire/congestion.hpp"

namespace rocemu::test {
namespace {

constexpr std::uint32_t kQueueDepth = 256;

}  // namespace

Script::Script(const Setup& options)
    : setup{options},
      host{0, kMemorySize, setup.vlan, setup.ports},
      mr{host.register_mr({0, kMemorySize})},
      cq{host.create_cq(setup.cq_depth)},
      srq{setup.shared_receives
              ? std::optional{host.create_srq(kQueueDepth, setup.type == QpType::kXrcReceive ? &cq : nullptr)}
              : std::nullopt},
      qp{host.create_qp(setup.type, cq, kQueueDepth, srq ? srq->handle : abi::Handle::kNone)} {
  host.device.port().tuning = setup.tuning;
  host.bring_up(qp, attributes());
}

abi::QpAttributes Script::attributes() const {
  return {.state = setup.state,
          .access = setup.access,
          .qkey = kQkey,
          .path = Host::path_to(1, setup.ipv6),
          .path_mtu = kMtu,
          .remote_qpn = raw(kPeerQpn),
          .receive_psn = setup.psn,
          .send_psn = setup.psn,
          .timeout = setup.timeout,
          .retry_count = setup.retry_count,
          .rnr_retry = setup.rnr_retry,
          .min_rnr_timer = setup.min_rnr_timer,
          .initiator_depth = setup.reads_and_atomics,
          .responder_resources = setup.reads_and_atomics};
}

std::uint32_t Script::post(const SendWr& wr) {
  const abi::SendWqeHeader request{.opcode = wr.opcode,
                                   .flags = wr.flags,
                                   .immediate = kImmediate,
                                   .rkey = kRemoteKey,
                                   .remote_address = kRemoteAddress,
                                   .compare_or_add = kCompareOrAdd,
                                   .swap = kSwap,
                                   .remote_qpn = raw(kPeerQpn),
                                   .remote_qkey = wr.qkey,
                                   .destination = Host::path_to(1, setup.ipv6)};
  if (wr.flags.has(abi::SendFlag::kInline))
    return host.post_send(qp, request, host.memory.at({wr.address, wr.length}));
  const abi::Sge sge{.address = wr.address, .length = wr.length, .key = wr.lkey.value_or(mr.key)};
  return host.post_send(qp, request, std::as_bytes(std::span{&sge, 1}));
}

std::uint32_t Script::post_request(abi::SendWqeHeader request) {
  request.flags.set(abi::SendFlag::kSignalled);
  return host.post_send(qp, request, {});
}

void Script::post_receive(std::uint32_t tag, Range buffer, std::optional<std::uint32_t> lkey) {
  const abi::Sge sge{buffer.address, static_cast<std::uint32_t>(buffer.length), lkey.value_or(mr.key)};
  srq.value_or(qp.receives).post(tag, {&sge, 1});
  if (host.state_of(qp) == QpState::kError) host.context.ring_doorbell(qp.qpn);
}

wire::Route Script::peer_route(std::uint8_t port) const {
  const auto ports = std::span{Host::network().ports()}.subspan(port == abi::kFirstPort ? 0 : 2);
  return {.source_mac = ports[1].mac,
          .destination_mac = ports[0].mac,
          .vlan = setup.vlan,
          .source = setup.ipv6 ? ports[1].ips.back() : ports[1].ips.front(),
          .destination = setup.ipv6 ? ports[0].ips.back() : ports[0].ips.front(),
          .hop_limit = 64};
}

wire::TransportHeaders Script::headers_of(const Frame& frame) const {
  return {.bth = {.opcode = {frame.service.value_or(transport::service_of(setup.type)), frame.operation},
                  .solicited = frame.solicited,
                  .migrated = frame.migrated,
                  .pkey = frame.pkey,
                  .dest_qp = qp.qpn,
                  .ack_request = frame.ack_request,
                  .psn = wire::Psn{frame.psn}},
          .xrceth = {frame.xrc_srq.value_or(srq ? srq->xrc_number : 0)},
          .deth = {.qkey = frame.qkey, .source_qp = kPeerQpn},
          .feth = frame.feth,
          .reth = frame.reth,
          .atomic = frame.atomic,
          .aeth = {.syndrome = frame.syndrome},
          .atomic_ack = {frame.original},
          .immediate = {frame.immediate},
          .ieth = {frame.invalidated_key}};
}

std::vector<std::byte> Script::build(const Frame& frame) const {
  wire::Route route = peer_route(frame.port);
  if (frame.is_marked) route.traffic_class = wire::kEcnCongested;
  return build_frame(route, headers_of(frame), std::vector(frame.length, payload_byte(frame.psn)));
}

void Script::inject_burst(std::initializer_list<Frame> frames) {
  std::vector<std::vector<std::byte>> built;
  for (const Frame& frame : frames) built.push_back(build(frame));
  host.receive(std::vector<Bytes>(built.begin(), built.end()), now_);
}

void Script::advance(Time duration) {
  now_ += duration;
  host.expire(now_);
}

std::vector<std::vector<std::byte>> Script::drain() {
  std::vector<std::vector<std::byte>> frames;
  while (host.wants_to_transmit()) std::ranges::move(host.transmit(now_), std::back_inserter(frames));
  return frames;
}

std::optional<Sent> Script::next_sent() {
  while (outbox_.empty() && host.wants_to_transmit()) {
    for (const device::Port& port : host.device.ports())
      std::ranges::move(host.transmit(now_, transport::kBurstSize, port.number), std::back_inserter(outbox_));
  }
  if (outbox_.empty()) return std::nullopt;
  const std::vector<std::byte> frame = std::move(outbox_.front());
  outbox_.pop_front();

  wire::Packet packet;
  REQUIRE_FALSE(wire::parse(frame, packet));
  REQUIRE(packet.has_good_icrc());
  REQUIRE(packet.headers.bth.dest_qp == kPeerQpn);
  const auto port = static_cast<std::uint8_t>(packet.route.source == peer_route().destination ? 1 : 2);
  REQUIRE(packet.route.destination == peer_route(port).source);
  return Sent{packet.headers, packet.route, {packet.payload.begin(), packet.payload.end()}};
}

Sent Script::expect(wire::Operation operation, std::uint32_t psn) {
  INFO("expecting " << describe(operation) << " at PSN " << psn);
  const std::optional<Sent> sent = next_sent();
  REQUIRE(sent);
  REQUIRE(sent->bth.opcode == wire::Opcode{transport::service_of(setup.type), operation});
  REQUIRE(sent->bth.psn == wire::Psn{psn});
  return *sent;
}

void Script::expect_psns(std::uint32_t first, std::uint32_t last) {
  for (std::uint32_t psn = first; psn <= last; ++psn) {
    INFO("expecting PSN " << psn);
    const std::optional<Sent> sent = next_sent();
    REQUIRE(sent);
    REQUIRE(sent->bth.psn == wire::Psn{psn});
  }
}

void Script::expect_ack(std::uint32_t psn, std::uint32_t msn) {
  const wire::Aeth aeth = expect(kAcknowledge, psn).aeth;
  REQUIRE(std::pair{aeth.syndrome.kind(), aeth.msn} == std::pair{wire::SyndromeKind::kAck, msn});
  REQUIRE(aeth.syndrome.credits().has_value() == !srq);
}

void Script::expect_nak(std::uint32_t psn, Syndrome syndrome) {
  REQUIRE(expect(kAcknowledge, psn).aeth.syndrome == syndrome);
}

void Script::expect_silence(Time duration) {
  for (const Time step : {Time{}, duration}) {
    advance(step);
    const std::optional<Sent> sent = next_sent();
    INFO("the QP sent " << (sent ? describe(*sent) : ""));
    REQUIRE_FALSE(sent);
  }
}

abi::Cqe Script::expect_completion(std::uint32_t tag, WcStatus status) {
  INFO("expecting " << describe(status) << " for tag " << tag << "; last failure: " << host.last_failure);
  const std::optional<abi::Cqe> completion = cq.poll();
  REQUIRE(completion);
  REQUIRE(completion->status == status);
  REQUIRE(completion->tag == tag);
  REQUIRE(completion->qpn == raw(qp.qpn));
  return *completion;
}

void Script::expect_no_completion() { REQUIRE_FALSE(cq.poll()); }

void Script::expect_events(std::initializer_list<EventType> types) {
  std::vector<EventType> raised;
  for (const abi::Event& event : std::exchange(host.events, {})) {
    const bool is_about_cq = event.type == EventType::kCqError || event.type == EventType::kCompletion;
    const abi::Handle other = event.type == EventType::kSrqLimitReached ? srq.value().handle : qp.handle;
    REQUIRE(event.object == (is_about_cq ? cq.handle : other));
    raised.push_back(event.type);
  }
  REQUIRE(raised == std::vector(types));
}

bool Script::holds(Range range, std::byte value) {
  return std::ranges::all_of(host.memory.at(range), [&](std::byte byte) { return byte == value; });
}

std::uint64_t Script::word(std::uint64_t address) {
  std::uint64_t value = 0;
  std::memcpy(&value, &host.memory.bytes.at(address), sizeof value);
  return value;
}

void Script::set_word(std::uint64_t address, std::uint64_t value) {
  std::memcpy(&host.memory.bytes.at(address), &value, sizeof value);
}

}  // namespace rocemu::test
