// Finding the two directions of each connection.
#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using analysis::PairingEvidence;

constexpr std::uint32_t kQpOffset = 0x1000;

/// `count` connections between two hosts, each with three sends. The ACKs come in the opposite order.
Recording workload(std::uint32_t count, std::uint32_t psn_step,
                   const std::function<std::uint16_t(std::uint32_t)>& port) {
  Recording recording;
  std::vector<CaptureScript> scripts;
  for (std::uint32_t qp = 2; qp < count + 2; ++qp)
    scripts.emplace_back(recording, CaptureScript::Ends{qp, qp + kQpOffset, port(qp)});
  for (std::uint32_t round = 0; round < 3; ++round) {
    for (std::uint32_t index = 0; index < count; ++index) scripts[index].send((index * psn_step) + round);
    for (std::uint32_t index = count; index-- > 0;) scripts[index].ack((index * psn_step) + round, round + 1);
  }
  return recording;
}

void check_pairs(const Replayed& replayed, std::size_t count) {
  CHECK(replayed.text().empty());
  REQUIRE(replayed.connections.size() == count);
  for (const analysis::ConnectionSummary& connection : replayed.connections) {
    const analysis::Flow& flow = connection.first();
    CHECK(raw(flow.source_qp().value()) + kQpOffset == raw(flow.key.destination_qp));
  }
}

std::uint16_t one_port(std::uint32_t /*qp*/) { return 0xC000; }

TEST_CASE("The CM handshake pairs a connection, and tells its MTU and service") {
  const Replayed replayed{soft_roce("cm-rping")};
  const analysis::Flow& flow = replayed.connections.at(0).first();
  CHECK(flow.evidence == PairingEvidence::kCm);
  CHECK(flow.sender == "192.0.2.2");
  CHECK(flow.mtu().bytes == 1024);
  CHECK(flow.session->service() == "TCP port 7174");
}

TEST_CASE("Without the CM handshake, many connections between two hosts are told apart by their PSNs") {
  check_pairs(Replayed{workload(200, 50'000, one_port)}, 200);
}

TEST_CASE("Connections that have the same PSNs are told apart by their UDP ports") {
  const auto port_of_pair = [](std::uint32_t qp) { return CaptureScript::folded_port(qp, qp + kQpOffset); };
  check_pairs(Replayed{workload(100, 0, port_of_pair)}, 100);
  check_pairs(
      Replayed{workload(100, 0, [](std::uint32_t qp) { return static_cast<std::uint16_t>(0xD000 + qp); })},
      100);
}

TEST_CASE("With nothing to tell them apart, the pairs are called a guess") {
  const Replayed replayed{workload(4, 0, one_port)};
  CHECK(replayed.violations().empty());
  CHECK(replayed.connections.size() == 4);
  CHECK_FALSE(replayed.frames_of(Kind::kGuessedPair).empty());
}

TEST_CASE("QP numbers that are used again make a new connection") {
  const std::uint32_t second_psn = GENERATE(100U, 0x70'0000U);
  Recording recording;
  CaptureScript script{recording};
  for (const std::uint32_t psn : {100U, second_psn}) {
    script.wait(std::chrono::seconds{2});
    for (std::uint32_t index = 0; index < 4; ++index) script.send(psn + index).ack(psn + index, index + 1);
  }
  const Replayed replayed{recording};
  CHECK(replayed.text().empty());
  REQUIRE(replayed.connections.size() == 2);
  CHECK(replayed.connections[1].first_frame == 9);
  CHECK(replayed.checked() == recording.size());
}

TEST_CASE("QPs that are reset and start again at once make a new connection, as their MSNs show") {
  const std::uint32_t second_psn = GENERATE(100U, 80U, 102U, 5000U);
  const std::size_t second_size = GENERATE(8U, 20U);
  Recording recording;
  CaptureScript script{recording};
  for (const auto& [psn, size] : {std::pair{100U, std::size_t{8}}, {second_psn, second_size}, {100U, 12}}) {
    for (std::uint32_t index = 0; index < 10; ++index)
      script.send(psn + index, wire::Operation::kSendOnly, size).ack(psn + index, index + 1);
  }
  const Replayed replayed{recording};
  CAPTURE(second_psn, second_size);
  CHECK_THAT(replayed.text(), Catch::Matchers::Equals(""));
  REQUIRE(replayed.connections.size() == 3);
  CHECK(replayed.connections[1].first_frame == 21);
  CHECK(replayed.checked() == recording.size());
}

TEST_CASE("A QP number that is used again with another peer makes a new connection, as the UDP port shows") {
  const auto [requester, responder] = GENERATE(std::pair{0x11U, 0x23U}, std::pair{0x12U, 0x22U});
  Recording recording;
  CaptureScript{recording, {0x11, 0x22, CaptureScript::folded_port(0x11, 0x22)}}
      .send(0)
      .ack(0, 1)
      .send(1)
      .ack(1, 2);
  CaptureScript{recording, {requester, responder, CaptureScript::folded_port(requester, responder)}}
      .write(0, {})
      .write(1, {})
      .write(2, {})
      .ack(2, 3);
  const Replayed replayed{recording};
  CHECK_THAT(replayed.text(), Catch::Matchers::Equals(""));
  REQUIRE(replayed.connections.size() == 2);
  CHECK(replayed.connections[1].first().source_qp() == wire::Qpn{requester});
  CHECK(replayed.checked() == recording.size());
}

/// The CM messages of rping, ten seconds after the end of the recording.
void append_cm_exchange(Recording& recording, const std::function<void(wire::Mad&)>& change) {
  const Recording rping = soft_roce("cm-rping");
  const Time shift =
      (recording.empty() ? Time{} : recording.back().time) + std::chrono::seconds{10} - rping.front().time;
  for (RecordedFrame frame : rping) {
    const std::optional<wire::Packet> packet = frame.packet();
    if (!packet || packet->opcode().service() != wire::Service::kUd) continue;
    frame.time += shift;
    frame.alter([&](wire::TransportHeaders& /*headers*/, std::vector<std::byte>& payload) {
      wire::Mad mad;
      REQUIRE_FALSE(parse_mad(payload, mad));
      change(mad);
      copy_bytes(serialize(mad), payload);
    });
    recording.push_back(frame);
  }
}

TEST_CASE("A communication id that is used again makes a new connection") {
  const bool has_same_qps = GENERATE(false, true);
  Recording recording;
  for (const std::uint32_t run : {1U, 2U}) {
    append_cm_exchange(recording, [&](wire::Mad& mad) {
      const auto renew = [&](auto* message) {
        if (message == nullptr) return;
        if (has_same_qps) message->starting_psn = wire::Psn{run};
        if (!has_same_qps) message->qpn = wire::Qpn{0x100 * run};
      };
      renew(std::get_if<wire::ConnectRequest>(&mad.message));
      renew(std::get_if<wire::ConnectReply>(&mad.message));
    });
  }
  const Replayed replayed{recording};
  CHECK_THAT(replayed.text(), Catch::Matchers::Equals(""));
  REQUIRE(replayed.connections.size() == 2);
  CHECK(replayed.connections[1].first().session->transmissions<wire::DisconnectReply>().first_frame ==
        recording.size());
}

TEST_CASE("A filter keeps both directions of what it names") {
  const Recording recording = workload(5, 50'000, one_port);
  const Replayed by_qp{recording, {}, {.qp = wire::Qpn{GENERATE(3U, 3 + kQpOffset)}}};
  check_pairs(by_qp, 1);
  CHECK(by_qp.analyser.totals().rdma_packets == 6);
  check_pairs(Replayed{recording, {}, {.address = wire::IpAddress::parse("192.0.2.2")}}, 5);
  check_pairs(Replayed{recording, {}, {.address = wire::IpAddress::parse("192.0.2.3")}}, 0);
}

TEST_CASE("The limit on connections can be reached, and one more is refused") {
  const Recording recording = workload(10, 50'000, one_port);
  check_pairs(Replayed{recording, {}, {.max_connections = 10}}, 10);
  CHECK_THROWS_WITH((Replayed{recording, {}, {.max_connections = 9}}),
                    Catch::Matchers::StartsWith("at frame 10 it has more than 9 connections"));
}

TEST_CASE("A connection that migrates is named, and may answer what it was asked on the path before") {
  Recording recording;
  CaptureScript{recording}.send(10).ack(10, 1).send(11).migrate().send(11).ack(9, 1).ack(11, 2);
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kMigration) == Frames{4, 5});
  CHECK(replayed.violations().empty());
}

}  // namespace
}  // namespace rocemu::test
