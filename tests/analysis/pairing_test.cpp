// Finding the two directions of each connection.
#include "tests/analysis/transcript.hpp"

namespace rocemu::test {
namespace {

using analysis::Evidence;

constexpr std::uint32_t kQpOffset = 0x1000;

/// `count` connections between two hosts, each with three sends. The ACKs come in the opposite order.
Recording crowd(std::uint32_t count, std::uint32_t psn_step,
                const std::function<std::uint16_t(std::uint32_t)>& port) {
  Recording recording;
  std::vector<Talk> talks;
  for (std::uint32_t qp = 2; qp < count + 2; ++qp)
    talks.emplace_back(recording, Talk::Ends{qp, qp + kQpOffset, port(qp)});
  for (std::uint32_t round = 0; round < 3; ++round) {
    for (std::uint32_t index = 0; index < count; ++index) talks[index].send((index * psn_step) + round);
    for (std::uint32_t index = count; index-- > 0;) talks[index].ack((index * psn_step) + round, round + 1);
  }
  return recording;
}

void check_pairs(const Replayed& replayed, std::size_t count) {
  CHECK(replayed.text().empty());
  REQUIRE(replayed.connections.size() == count);
  for (const analysis::Connection& connection : replayed.connections) {
    const analysis::Flow& flow = connection.first();
    CHECK(raw(flow.source_qp().value()) + kQpOffset == raw(flow.key.destination_qp));
  }
}

std::uint16_t one_port(std::uint32_t /*qp*/) { return 0xC000; }

TEST_CASE("The connection manager's exchange pairs a connection, and tells its MTU and service") {
  const Replayed replayed{soft_roce("cm-rping")};
  const analysis::Flow& flow = replayed.connections.at(0).first();
  CHECK(flow.evidence == Evidence::kCm);
  CHECK(flow.sender == "192.0.2.2");
  CHECK(flow.mtu().bytes == 1024);
  CHECK(flow.exchange->service() == "TCP port 7174");
}

TEST_CASE("Without it, many connections between two hosts are told apart by their PSNs") {
  check_pairs(Replayed{crowd(200, 50'000, one_port)}, 200);
}

TEST_CASE("Those that have the same PSNs are told apart by their UDP ports") {
  const auto port_of_pair = [](std::uint32_t qp) {
    return wire::source_port_for(default_flow_label(wire::Qpn{qp}, wire::Qpn{qp + kQpOffset}));
  };
  check_pairs(Replayed{crowd(100, 0, port_of_pair)}, 100);
  check_pairs(
      Replayed{crowd(100, 0, [](std::uint32_t qp) { return static_cast<std::uint16_t>(0xD000 + qp); })}, 100);
}

TEST_CASE("With nothing to tell them apart, the pairs are called a guess") {
  const Replayed replayed{crowd(4, 0, one_port)};
  CHECK(replayed.violations().empty());
  CHECK(replayed.connections.size() == 4);
  CHECK_FALSE(replayed.frames_of(Kind::kGuessedPair).empty());
}

TEST_CASE("QP numbers that are used again make a new connection") {
  const std::uint32_t second_psn = GENERATE(100U, 0x70'0000U);
  Recording recording;
  Talk talk{recording};
  for (const std::uint32_t psn : {100U, second_psn}) {
    talk.wait(std::chrono::seconds{2});
    for (std::uint32_t index = 0; index < 4; ++index) talk.send(psn + index).ack(psn + index, index + 1);
  }
  const Replayed replayed{recording};
  CHECK(replayed.text().empty());
  REQUIRE(replayed.connections.size() == 2);
  CHECK(replayed.connections[1].first_frame == 9);
  CHECK(replayed.checked() == recording.size());
}

TEST_CASE("A filter keeps both directions of what it names") {
  const Recording recording = crowd(5, 50'000, one_port);
  const Replayed by_qp{recording, {}, {.qp = wire::Qpn{GENERATE(3U, 3 + kQpOffset)}}};
  check_pairs(by_qp, 1);
  CHECK(by_qp.analyser.totals().rdma_packets == 6);
  check_pairs(Replayed{recording, {}, {.address = wire::IpAddress::parse("192.0.2.2")}}, 5);
  check_pairs(Replayed{recording, {}, {.address = wire::IpAddress::parse("192.0.2.3")}}, 0);
}

TEST_CASE("The limit on connections can be reached, and one more is refused") {
  const Recording recording = crowd(10, 50'000, one_port);
  check_pairs(Replayed{recording, {}, {.most_connections = 10}}, 10);
  CHECK_THROWS_WITH((Replayed{recording, {}, {.most_connections = 9}}),
                    Catch::Matchers::StartsWith("at frame 10 it has more than 9 connections"));
}

TEST_CASE("A connection that migrates is named, and may answer what it was asked on the path before") {
  Recording recording;
  Talk{recording}.send(10).ack(10, 1).send(11).migrate().send(11).ack(9, 1).ack(11, 2);
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kMigration) == Frames{4, 5});
  CHECK(replayed.violations().empty());
}

}  // namespace
}  // namespace rocemu::test
