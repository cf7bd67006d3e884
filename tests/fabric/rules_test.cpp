// Fault rules: their text, and what they do to frames.
#include <set>

#include "tests/core/script.hpp"
#include "wire/congestion.hpp"

namespace rocemu::test {
namespace {

using Psns = std::vector<std::uint32_t>;

/// The PSNs that the script's QP sends, counted from its first PSN.
Psns psns_sent(Script& s) {
  Psns psns;
  for (const Bytes frame : s.drain()) {
    wire::Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    psns.push_back(packet.psn().since(wire::Psn{s.setup.psn}));
  }
  return psns;
}

/// The PSNs that leave for one UC write of six packets.
Psns sent_under(std::string_view rule) {
  Script s{{.type = QpType::kUc}};
  s.host.add_rule(rule);
  s.post({.opcode = SendOpcode::kWrite, .length = 6 * kMtu});
  return psns_sent(s);
}

TEST_CASE("A bad rule is refused with the word at fault and an example") {
  const auto [rule, word] =
      GENERATE(table<std::string, std::string>({{"", "''"},
                                                {"dorp=1%", "'dorp'"},
                                                {"drop=101%", "'drop=101%'"},
                                                {"drop=1", "'drop=1'"},
                                                {"drop=nan", "'drop=nan'"},
                                                {"drop=-1%", "'drop=-1%'"},
                                                {"delay", "'delay'"},
                                                {"delay=2", "'delay=2'"},
                                                {"delay=9999s", "'delay=9999s'"},
                                                {"rate=10MB/s", "'rate=10MB/s'"},
                                                {"rate=0", "'rate=0'"},
                                                {"drop,corrupt", "'corrupt'"},
                                                {"nth=3", "'nth=3'"},
                                                {"drop,nth=0", "'nth=0'"},
                                                {"drop,nth=1,nth=2", "'nth'"},
                                                {"drop=1%,nth=2", "'nth'"},
                                                {"drop=1%,probability=2%", "'probability=2%'"},
                                                {"drop,opcode=writ", "'opcode=writ'"},
                                                {"drop,opcode=", "'opcode='"},
                                                {"drop,psn=0x1000000", "'psn=0x1000000'"},
                                                {"drop,direction=up", "'direction=up'"},
                                                {"drop,port=3", "'port=3'"},
                                                {"drop,jitter=1ms", "'jitter'"},
                                                {"drop,queue=1KB", "'queue'"},
                                                {"rate=1Gb/s,queue=1000MB", "'queue=1000MB'"},
                                                {"rnr-nak,direction=tx", "'direction'"},
                                                {"rnr-nak,opcode=read", "'opcode'"},
                                                {"access-nak,opcode=send", "'opcode'"},
                                                {"fail", "'fail'"},
                                                {"fail,verb=ibv_reg", "'verb=ibv_reg'"},
                                                {"fail,verb=ibv_reg_mr,errno=12", "'errno=12'"},
                                                {"fail,verb=ibv_reg_mr,qp=1", "'qp'"},
                                                {"drop,errno=ENOMEM", "'errno'"},
                                                {"status=SUCCESS", "'status=SUCCESS'"},
                                                {"status=REM_OP_ERR,opcode=send", "'opcode'"},
                                                {"drop,psn=10-5", "'psn=10-5'"},
                                                {"drop,", "''"},
                                                {"drop,device", "'device'"}}));
  CHECK_THROWS_WITH(fabric::FaultRule::parse(rule), has_text("', " + word + ' ') && has_text("Example: "));
}

TEST_CASE("Selectors choose packets") {
  const auto [rule, expected] = GENERATE(table<std::string, Psns>({
      {"drop", {}},
      {"drop=0%", {0, 1, 2, 3, 4, 5}},
      {" drop, opcode=write-middle, nth=3 ", {0, 1, 2, 4, 5}},
      {"drop,opcode=write-middle", {0, 5}},
      {"drop,opcode=0x28", {0, 1, 2, 3, 4}},
      {"drop,opcode=write,burst=2", {2, 3, 4, 5}},
      {"drop,opcode=send", {0, 1, 2, 3, 4, 5}},
      {"drop,nth=2,burst=3", {0, 4, 5}},
      {"drop,psn=101", {0, 2, 3, 4, 5}},
      {"drop,psn=0xfffff0-101", {2, 3, 4, 5}},
      {"drop,qp=0x100", {}},
      {"drop,qp=0x77", {}},
      {"drop,qp=0x101", {0, 1, 2, 3, 4, 5}},
      {"drop,direction=rx", {0, 1, 2, 3, 4, 5}},
      {"drop,device=test0,port=1,peer=127.77.0.2,direction=tx", {}},
      {"drop,device=test1", {0, 1, 2, 3, 4, 5}},
      {"drop,port=2", {0, 1, 2, 3, 4, 5}},
      {"drop,peer=127.77.0.3", {0, 1, 2, 3, 4, 5}},
      {"duplicate,nth=2", {0, 1, 1, 2, 3, 4, 5}},
      {"reorder,nth=2", {0, 2, 1, 3, 4, 5}},
      {"reorder,nth=2,burst=2", {0, 3, 1, 2, 4, 5}},
  }));
  CAPTURE(rule);
  CHECK(sent_under(rule) == expected);
}

TEST_CASE("A frame that no rule holds back leaves in the buffer that it was built in") {
  Script s{{.type = QpType::kUc}};
  s.host.add_rule("delay=1ms,opcode=send");
  s.host.add_rule("drop,nth=2");
  s.post({.opcode = SendOpcode::kWrite, .length = 3 * kMtu});
  std::array<std::array<std::byte, wire::kMaxFrameSize>, 3> storage{};
  std::array<MutableBytes, 3> buffers{storage[0], storage[1], storage[2]};
  REQUIRE(s.host.pipeline().transmit(buffers, {}) == 3);
  // A pass through a queue would have closed the gap that the dropped frame leaves.
  CHECK(std::array{buffers[0].empty(), buffers[1].empty(), buffers[2].empty()} ==
        std::array{false, true, false});
}

TEST_CASE("Arriving frames keep their order when a rule alters or delays one of them") {
  Script s;
  s.host.add_rule(GENERATE("ecn,direction=rx,nth=2", "delay=1ms,direction=rx,nth=2"));
  s.inject_burst({{.operation = kWriteOnly, .psn = 100},
                  {.operation = kWriteOnly, .psn = 101},
                  {.operation = kWriteOnly, .psn = 102}});
  s.advance(1ms);
  CHECK(std::pair{s.count(Counter::kWritesServed), s.count(Counter::kOutOfSequenceRequests)} ==
        std::pair{3UL, 0UL});
}

TEST_CASE("A frame that nothing overtakes is not held for long") {
  Script s;
  s.host.add_rule("reorder");
  s.post({});
  s.expect_silence(999us);
  s.advance(1us);
  s.expect(kSendOnly, 100);
}

TEST_CASE("A corrupted frame fails only its ICRC, and a marked one passes") {
  const bool corrupts = GENERATE(true, false);
  Script s{{.type = QpType::kUc, .ipv6 = GENERATE(false, true)}};
  s.host.add_rule(corrupts ? "corrupt" : "ecn");
  for (int count = 0; count < 200; ++count) s.post({});
  const auto frames = s.drain();
  CHECK(frames.size() == 200);
  for (const Bytes frame : frames) {
    wire::Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    CHECK(std::tuple{packet.has_good_icrc(), is_marked_congested(packet.route), packet.headers.bth.dest_qp} ==
          std::tuple{!corrupts, !corrupts, kPeerQpn});
  }
}

TEST_CASE("A delay applies each way, until the held frames are let go") {
  Script s;
  s.host.add_rule("delay=2ms");
  s.inject({.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)});
  s.expect_silence(1999us);
  CHECK(s.memory_is_untouched());
  s.expect_silence(1us);
  CHECK_FALSE(s.memory_is_untouched());
  CHECK(s.host.next_deadline() == 4ms);
  s.expect_silence(1ms);
  s.host.rules.clear();
  s.host.pipeline().release_held_frames();
  s.expect_ack(100, 1);
}

TEST_CASE("Jitter spreads frames over its range, and keeps their order") {
  Script s{{.type = QpType::kUc}};
  s.host.add_rule("delay=2ms,jitter=1ms");
  Psns arrived;
  std::set<int> latencies;
  for (int tick = 0; tick < 4000; ++tick) {
    if (tick % 10 == 0 && tick < 3000) s.post({});
    for (const std::uint32_t psn : psns_sent(s)) {
      arrived.push_back(psn);
      latencies.insert(tick - (10 * static_cast<int>(psn)));
    }
    s.advance(100us);
  }
  CHECK((arrived.size() == 300 && std::ranges::is_sorted(arrived)));
  CHECK((*latencies.begin() >= 10 && *latencies.rbegin() <= 30 && latencies.size() > 15));
}

TEST_CASE("A rate lets frames out one by one, and its queue drops and counts what it cannot hold") {
  Script s{{.type = QpType::kUc}};
  s.host.add_rule("rate=2512kb/s,queue=1300");
  for (int count = 0; count < 10; ++count) s.post({.length = kMtu});
  CHECK(psns_sent(s).empty());
  // Each has 314 bytes, and so takes a millisecond.
  for (const std::uint32_t psn : {0U, 1U, 2U, 3U}) {
    s.advance(1ms);
    CHECK(psns_sent(s) == Psns{psn});
  }
  s.expect_silence(1s);
  CHECK(std::pair{s.host.rules.entries().front().overflows, s.count(Counter::kDropQueueFull)} ==
        std::pair{6UL, 6UL});
}

TEST_CASE("The frames that a port holds back are bounded") {
  fabric::HeldFrames held;
  const Script s;
  const std::vector<std::byte> frame = s.build({.operation = kSendOnly, .length = 4096});
  std::size_t count = 0;
  while (held.hold(frame, {.due = 1s})) ++count;
  CHECK((count * frame.size() <= fabric::kMostHeldBytes && count > 15'000));
  held.take();
  CHECK(held.hold(frame, {}));
}

TEST_CASE("Chance follows the place in the flow, not the PSN or the QP, and gives a retry its own try") {
  constexpr std::uint32_t kPackets = 128;
  const auto survivors = [](std::uint32_t first_psn, bool has_other_qp) {
    Script s{{.psn = first_psn}};
    if (has_other_qp) {
      s.qp = s.host.create_qp(QpType::kRc, s.cq, 1);
      s.host.bring_up(s.qp, s.attributes());
      s.host.add_rule("ecn=50%");
    }
    s.host.add_rule("drop=25%");
    s.post({.opcode = SendOpcode::kWrite, .length = kPackets * kMtu});
    const Psns first_try = psns_sent(s);
    s.advance(kAckTimeout);
    return std::pair{first_try, psns_sent(s)};
  };
  const auto [first_try, second_try] = survivors(100, false);
  CHECK(std::pair{first_try, second_try} == survivors(wire::kMask24 - 50, true));
  CHECK(first_try != second_try);
  CHECK(static_cast<double>(first_try.size() + second_try.size()) == Approx(1.5 * kPackets).epsilon(0.1));
}

TEST_CASE("Between two ports of one daemon, a rule gets one try at each packet") {
  const auto [rule, hits] = GENERATE(table<std::string, std::uint64_t>({{"ecn", 1},
                                                                        {"ecn,device=a", 1},
                                                                        {"ecn,device=b", 1},
                                                                        {"ecn,direction=rx", 1},
                                                                        {"ecn,device=a,direction=rx", 0},
                                                                        {"ecn,peer=a", 1}}));
  const Script s;
  const wire::Packet packet{.route = s.peer_route()};
  const auto locate = [&](const wire::IpAddress& address) {
    return fabric::Endpoint{address == packet.route.source ? "a" : "b", 1, address};
  };
  fabric::RuleSet rules{1, locate};
  rules.add(std::array{fabric::FaultRule::parse(rule)});
  fabric::RuleSet::judge(rules.flow_of({packet, fabric::Direction::kOut, locate(packet.route.source)}),
                         packet, 0, {});
  fabric::RuleSet::judge(rules.flow_of({packet, fabric::Direction::kIn, locate(packet.route.destination)}),
                         packet, 0, {});
  CHECK(rules.entries().front().hits == hits);
}

TEST_CASE("A forced RNR NAK leaves the receive for the retry") {
  Script s;
  s.host.add_rule("rnr-nak,burst=2");
  s.post_receive(1, {0, 8});
  s.inject({.operation = kWriteOnly, .psn = 100});
  s.expect_ack(100, 1);
  for (int count = 0; count < 2; ++count) {
    s.inject_burst({{.operation = kSendOnly, .psn = 101}, {.operation = kSendOnly, .psn = 102}});
    s.expect_nak(101, Syndrome::receiver_not_ready(12));
  }
  s.inject({.operation = kSendOnly, .psn = 101});
  s.expect_ack(101, 2);
  s.expect_completion(1);
}

TEST_CASE("A forced access NAK fails the QP as a bad key would") {
  Script s;
  s.host.add_rule("access-nak,nth=2");
  s.inject({.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 8)});
  s.expect(kReadResponseOnly, 100);
  s.inject({.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(0, 8)});
  s.expect_nak(101, NakCode::kRemoteAccessError);
  s.expect_events({EventType::kQpAccessError});
  CHECK(s.memory_is_untouched());
}

TEST_CASE("A CQ that is broken on purpose raises the events of an overrun") {
  Script s;
  s.host.device.break_cq(s.qp.qpn);
  s.expect_events({EventType::kCqError, EventType::kQpFatal});
  s.expect_state(QpState::kError);
}

TEST_CASE("Chance follows the order in which QPs were created, however their packets interleave") {
  constexpr std::size_t kQps = 6;
  const std::string rule = GENERATE("drop=20%", "drop=5%,burst=4");
  const auto survivors = [&](bool is_reversed, std::uint32_t packets_a_turn) {
    Script s{{.type = QpType::kUd}};
    s.host.add_rule(rule);
    std::vector<Qp> qps;
    while (qps.size() < kQps)
      s.host.bring_up(qps.emplace_back(s.host.create_qp(QpType::kUd, s.cq, 64)), s.attributes());
    if (is_reversed) std::ranges::reverse(qps);
    std::set<std::pair<wire::Qpn, std::uint32_t>> left;
    for (std::uint32_t sent = 0; sent < 60; sent += packets_a_turn) {
      for (const Qp& qp : qps) {
        s.qp = qp;
        for (std::uint32_t count = 0; count < packets_a_turn; ++count) s.post({.flags = {}});
      }
      for (const Bytes frame : s.drain()) {
        wire::Packet packet;
        REQUIRE_FALSE(parse(frame, packet));
        left.emplace(packet.headers.deth.source_qp, packet.psn().raw());
      }
    }
    return left;
  };
  const auto expected = survivors(false, 1);
  CHECK((expected.size() > kQps * 30 && expected.size() < kQps * 60));
  CHECK((survivors(true, 20) == expected));
}

}  // namespace
}  // namespace rocemu::test
