// What a device does around its transports: dropping frames, QP states, CQs and shared receives.
#include <random>

#include "tests/core/script.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::test {
namespace {

std::uint64_t total_drops(const Script& s) {
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < transport::kCounterCount; ++index) {
    const auto counter = static_cast<Counter>(index);
    if (describe(counter).starts_with("drop_")) total += s.count(counter);
  }
  return total;
}

TEST_CASE("A malformed or misaddressed frame is dropped with no reply, and counted under its reason") {
  Script s;
  const Frame write{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)};
  wire::Route route = s.peer_route();
  wire::TransportHeaders headers = s.headers_of(write);
  std::vector<std::byte> frame = s.build(write);
  const auto rebuilt = [&](Counter counter) {
    frame = build_frame(route, headers, std::vector(8, std::byte{1}));
    return counter;
  };
  const auto flipped = [&](std::size_t offset, Counter counter) {
    frame.at(offset) ^= std::byte{1};
    return counter;
  };

  Counter expected{};
  SECTION("EtherType") { expected = flipped(13, Counter::kDropNotRoce); }
  SECTION("IP header length") { expected = flipped(14, Counter::kDropBadIpHeader); }
  SECTION("TTL") { expected = flipped(22, Counter::kDropBadIpChecksum); }
  SECTION("UDP port") { expected = flipped(37, Counter::kDropNotRoce); }
  SECTION("UDP length") { expected = flipped(39, Counter::kDropBadLength); }
  SECTION("transport version") { expected = flipped(43, Counter::kDropBadVersion); }
  SECTION("payload") { expected = flipped(72, Counter::kDropBadIcrc); }
  SECTION("destination MAC") { expected = flipped(5, Counter::kDropWrongMac); }
  SECTION("cut short") {
    frame.pop_back();
    expected = Counter::kDropTruncated;
  }
  SECTION("VLAN") {
    route.vlan = {.id = 5};
    expected = rebuilt(Counter::kDropWrongVlan);
  }
  SECTION("destination IP") {
    route.destination.gid.back() = std::byte{99};
    expected = rebuilt(Counter::kDropWrongIp);
  }
  SECTION("source IP") {
    route.source.gid.back() = std::byte{99};
    expected = rebuilt(Counter::kDropWrongPeer);
  }
  SECTION("QP number") {
    headers.bth.dest_qp = wire::Qpn{0xFF'FFFF};
    expected = rebuilt(Counter::kDropUnknownQp);
  }
  SECTION("P_Key") {
    headers.bth.pkey = GENERATE(as<std::uint16_t>{}, 0x8001, 0, 0xFFFE);
    expected = rebuilt(Counter::kDropBadPkey);
  }
  SECTION("transport") {
    headers.bth.opcode = {
        GENERATE(wire::Service::kUc, wire::Service::kUd, wire::Service::kXrc, wire::Service::kVendor),
        kWriteOnly};
    expected = rebuilt(Counter::kDropWrongTransport);
  }

  s.inject_bytes(frame);
  s.expect_silence(1s);
  CHECK(s.count(expected) == 1);
  CHECK(total_drops(s) == 1);
  CHECK(s.memory_is_untouched());
  s.inject(write);
  s.expect_ack(100, 1);
}

TEST_CASE("A wrong ICRC is refused, counted or ignored") {
  using enum transport::IcrcMode;
  const transport::IcrcMode mode = GENERATE(kEnforce, kCount, kIgnore);
  Script s{{.tuning = {.icrc = mode}}};
  std::vector<std::byte> frame =
      s.build({.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)});
  frame.back() ^= std::byte{1};
  s.inject_bytes(frame);
  CHECK(s.memory_is_untouched() == (mode == kEnforce));
  CHECK(s.count(Counter::kDropBadIcrc) == (mode == kEnforce ? 1 : 0));
  CHECK(s.count(Counter::kAcceptedBadIcrc) == (mode == kCount ? 1 : 0));
}

TEST_CASE("Frames are exchanged over IPv6 and a VLAN, also with a limited member of the partition") {
  Script s{{.ipv6 = GENERATE(false, true), .vlan = wire::VlanTag{.id = 100}}};
  s.inject({.operation = kWriteOnly, .psn = 100, .pkey = 0x7FFF});
  const Sent ack = s.expect(kAcknowledge, 100);
  CHECK(ack.route.vlan == s.setup.vlan);
  CHECK(ack.route.source == s.peer_route().destination);
  CHECK(ack.route.source_port >= 0xC000);
  CHECK(ack.bth.pkey == 0xFFFF);
}

TEST_CASE(
    "Requests are dropped before RTR and responses before RTS, and the first request in RTR is an event") {
  Script s{
      {.type = QpType::kRc, .state = GENERATE(QpState::kReset, QpState::kInit, QpState::kReadyToReceive)}};
  s.inject_ack(100);
  s.inject({.operation = kWriteOnly, .psn = 100});
  s.inject({.operation = kWriteOnly, .psn = 101});
  if (s.setup.state == QpState::kReadyToReceive) {
    s.expect_ack(101, 2);
    s.expect_events({EventType::kCommunicationEstablished});
    CHECK(s.count(Counter::kDropQpState) == 1);
  } else {
    CHECK(s.count(Counter::kDropQpState) == 3);
  }
  s.expect_silence();
}

TEST_CASE("The error state flushes WQEs in order, including those posted afterwards") {
  Script s{{.type = GENERATE(QpType::kRc, QpType::kUc, QpType::kUd)}};
  s.post({.flags = {}});
  s.post({});
  s.post_receive(8, {0, 8});
  s.host.move_to(s.qp, QpState::kError);
  s.post({});
  s.post_receive(9, {0, 8});
  for (const std::uint32_t tag : {0U, 1U, 8U, 2U, 9U})
    CHECK(s.expect_completion(tag, WcStatus::kFlushed).is_receive() == (tag > 2));
  s.expect_silence(1h);
  s.expect_events({});
}

TEST_CASE("A reset discards WQEs silently, and the QP can be used again") {
  Script s;
  s.post({});
  s.post_receive(1, {0, 1024});
  s.expect(kSendOnly, 100);
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  s.post({});
  s.host.move_to(s.qp, QpState::kReset);
  s.expect_silence(1h);
  s.expect_no_completion();

  s.setup.psn = 500;
  s.host.bring_up(s.qp, s.attributes());
  s.post_receive(2, {0, 8});
  s.inject({.operation = kSendOnly, .psn = 500});
  s.expect_ack(500, 1);
  s.expect_completion(2);
  s.post({});
  s.expect(kSendOnly, 500);
}

TEST_CASE("A CQ overrun raises its event, and is fatal for every QP on that CQ") {
  Script s{{.cq_depth = 2}};
  const Qp bystander = s.host.create_qp(QpType::kRc, s.cq, 1);
  s.host.bring_up(bystander, s.attributes());
  for (int i = 0; i < 3; ++i) s.post({});
  s.expect_psns(100, 102);
  s.inject_ack(102);

  CHECK(s.host.events == std::deque<abi::Event>{{EventType::kCqError, s.cq.handle},
                                                {EventType::kQpFatal, s.qp.handle},
                                                {EventType::kQpFatal, bystander.handle}});
  s.expect_completion(0);
  s.expect_completion(1);
  s.expect_no_completion();
  s.expect_state(QpState::kError);
  CHECK(s.host.state_of(bystander) == QpState::kError);
}

TEST_CASE("An armed CQ raises one event, and for solicited-only just on solicited receives and errors") {
  Script s;
  std::uint32_t psn = 100;
  const auto receive = [&](bool solicited) {
    s.post_receive(psn, {0, 8});
    s.inject({.operation = kSendOnly, .psn = psn++, .solicited = solicited});
  };
  receive(true);
  s.cq.arm(abi::Arming::kEveryCompletion);
  s.expect_events({});
  receive(false);
  receive(false);
  s.expect_events({EventType::kCompletion});

  s.cq.arm(abi::Arming::kSolicitedOnly);
  receive(false);
  s.expect_events({});
  receive(true);
  s.expect_events({EventType::kCompletion});

  s.cq.arm(abi::Arming::kSolicitedOnly);
  s.post_receive(0, {0, 8});
  s.host.move_to(s.qp, QpState::kError);
  s.expect_events({EventType::kCompletion});
}

TEST_CASE("A moderated CQ raises its event after the count or the period, whichever comes first") {
  Script s{{.type = QpType::kUd}};
  s.host.context.serve(abi::ModerateCq{.cq = s.cq.handle, .moderation = {.count = 3, .period_us = 50}});
  const auto complete = [&](std::uint32_t count) {
    for (std::uint32_t tag = 0; tag < count; ++tag) {
      s.post_receive(tag, {0, 64});
      s.inject({.operation = kSendOnly});
    }
  };
  s.cq.arm(abi::Arming::kEveryCompletion);
  complete(2);
  s.advance(49us);
  s.expect_events({});
  SECTION("the count") { complete(1); }
  SECTION("the period") { s.advance(1us); }
  s.expect_events({EventType::kCompletion});
  s.advance(1s);
  s.expect_events({});
}

TEST_CASE("A QP on a shared receive queue takes only what it uses") {
  Script s{{.shared_receives = true}};
  s.post_receive(1, {0, 1024});
  s.post_receive(2, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  std::uint32_t next_tag = 1;
  SECTION("an error flushes the receive in use, and says that it was the last") {
    s.host.move_to(s.qp, QpState::kError);
    s.expect_completion(1, WcStatus::kFlushed);
    s.expect_events({EventType::kLastReceiveReached});
    next_tag = 2;
  }
  SECTION("a reset gives the receive back") {}
  s.host.move_to(s.qp, QpState::kReset);
  s.expect_no_completion();

  s.host.bring_up(s.qp, s.attributes());
  s.inject({.operation = kSendOnly, .psn = 100});
  s.expect_completion(next_tag);
}

TEST_CASE("Busy QPs take turns, so a small message does not wait for a large one") {
  Script s{{.type = QpType::kUc}};
  const Qp other = s.host.create_qp(QpType::kUc, s.cq, 1);
  s.setup.psn = 9000;
  s.host.bring_up(other, s.attributes());
  s.post({.length = 400 * kMtu});
  s.host.post_send(other, {.opcode = SendOpcode::kSend}, {});
  s.expect_psns(100, 163);
  s.expect(kSendOnly, 9000);
  s.expect_psns(164, 499);
}

TEST_CASE("A client that overwrites its send ring's index fails only its own QP") {
  Script s;
  s.qp.sends.header().produced = 0x8000'0000;
  s.host.context.ring_doorbell(s.qp.qpn);
  s.expect_events({EventType::kQpFatal});
  s.expect_no_completion();
  s.expect_silence();
}

TEST_CASE("Random rings and random well-formed packets never reach memory outside an MR") {
  std::mt19937 random{GENERATE(range(0U, 300U))};
  const auto pick = [&](std::initializer_list<std::uint32_t> values) {
    return std::data(values)[random() % values.size()];
  };
  Script s{{.type = static_cast<QpType>(pick({2, 2, 3, 4}))}};
  s.deregister();
  const std::uint32_t key = s.host.register_mr({0, 4096}).key;
  s.host.memory.forbidden = {4096, Script::kMemorySize};

  for (int step = 0; step < 20; ++step) {
    const std::uint32_t address = pick({0, 8, 3840, 4088, 4096});
    const std::uint32_t length = pick({0, 8, kMtu, 600, 0xFFFF'FFFF});
    s.post_receive(1, {address, length}, key);
    const std::uint32_t tag = s.post(
        {.opcode = static_cast<SendOpcode>(random() % 8), .length = length, .address = address, .lkey = key});
    if (random() % 8 == 0) s.qp.sends.store(tag, {.num_sge = 0xFFFF});
    if (random() % 8 == 0)
      s.qp.sends.store(tag, {.flags = {abi::SendFlag::kInline}, .inline_length = 0xFFFF'FFFF});
    s.host.transmit({});

    const abi::QpAttributes live = s.host.context.serve(abi::QueryQp{s.qp.handle});
    s.inject({.operation = static_cast<wire::Operation>(random() % 32),
              .psn = pick({live.receive_psn, live.receive_psn, 100}),
              .length = pick({0, 8, kMtu}),
              .reth = {address, key, length},
              .atomic = {address, key}});
    if (live.state != QpState::kError) continue;
    s.host.move_to(s.qp, QpState::kReset);
    s.host.bring_up(s.qp, s.attributes());
  }
  CHECK(s.holds({4096, 4096}, std::byte{}));
}

}  // namespace
}  // namespace rocemu::test
