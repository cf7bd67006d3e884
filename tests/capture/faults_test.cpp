// Sound captures, with one frame at a time altered as a faulty peer would have sent it.
#include <set>

#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using wire::Family;
using wire::TransportHeaders;
using Payload = std::vector<std::byte>;
using Change = std::function<void(TransportHeaders&, Payload&)>;

constexpr std::array kSoundCaptures{"cm-rping",    "cm-rping-vlan", "rc-atomics", "rc-ipv6",
                                    "rc-pingpong", "rc-psn-wrap",   "rc-read",    "rc-send-variants",
                                    "rc-write",    "rc-write-imm"};

/// Makes the change to each RC packet that is chosen, one at a time. That frame must be blamed first,
/// and no other from its sender. The peer's answer may no longer fit it.
void sweep(const std::function<bool(const wire::Packet&)>& is_chosen, const Change& change) {
  unsigned altered_frames = 0;
  for (const char* name : kSoundCaptures) {
    const Recording sound = soft_roce(name);
    for (std::size_t index = 0; index < sound.size(); ++index) {
      const std::optional<wire::Packet> packet = sound[index].packet();
      if (!packet || packet->opcode().service() != wire::Service::kRc || !is_chosen(*packet)) continue;
      Recording altered = sound;
      altered[index].alter(change);
      const Replayed replayed{altered};
      INFO(name << ", " << describe(packet->headers) << '\n' << replayed.text());
      Frames blamed = replayed.violations();
      std::erase_if(blamed, [&](std::uint64_t frame) {
        return frame > index + 1 && sound[frame - 1].packet().value().route.source != packet->route.source;
      });
      CHECK(blamed == Frames{index + 1});
      ++altered_frames;
    }
  }
  CHECK(altered_frames >= 10);
}

bool is_request(const wire::Packet& packet) { return !packet.opcode().is_response(); }
bool is_response(const wire::Packet& packet) { return packet.opcode().is_response(); }
bool has_data(const wire::Packet& packet) {
  const Family family = packet.opcode().family();
  return family == Family::kSend || family == Family::kWrite || family == Family::kReadResponse;
}

Change move_psn(std::int32_t step) {
  return [step](TransportHeaders& headers, Payload& /*payload*/) {
    headers.bth.psn = headers.bth.psn + static_cast<std::uint32_t>(step);
  };
}

Change move_to(wire::Position position) {
  return [position](TransportHeaders& headers, Payload& /*payload*/) {
    const wire::Opcode old = headers.bth.opcode;
    headers.bth.opcode = wire::Opcode::for_data(old.service(), old.family(), position, false);
  };
}

TEST_CASE("A request with a wrong PSN is caught at its frame") {
  const std::int32_t step = GENERATE(1, -1, 7, 1000, -1000, 0x40'0000);
  CAPTURE(step);
  // Nothing says where a flow should have begun, unless the connection manager does.
  std::set<std::pair<wire::Qpn, wire::IpAddress>> begun;
  const auto is_later_request = [&](const wire::Packet& packet) {
    return is_request(packet) && !begun.emplace(packet.headers.bth.dest_qp, packet.route.destination).second;
  };
  sweep(is_later_request, move_psn(step));
}

TEST_CASE("A response to what was never sent is caught at its frame") {
  const std::int32_t step = GENERATE(100, 0x1'0000, 0x40'0000);
  CAPTURE(step);
  sweep(is_response, move_psn(step));
}

TEST_CASE("A wrong MSN is caught at its frame") {
  const std::int32_t step = GENERATE(1, -2, 9, 0x1000);
  CAPTURE(step);
  sweep([](const wire::Packet& packet) { return packet.opcode().has(wire::Extension::kAeth); },
        [&](TransportHeaders& headers, Payload& /*payload*/) {
          headers.aeth.msn = (headers.aeth.msn + static_cast<std::uint32_t>(step)) & wire::kMask24;
        });
}

TEST_CASE("An opcode out of its order is caught at its frame") {
  using enum wire::Position;
  const auto [from, to] = GENERATE(table<wire::Position, wire::Position>({{kMiddle, kFirst},
                                                                          {kMiddle, kLast},
                                                                          {kMiddle, kOnly},
                                                                          {kLast, kMiddle},
                                                                          {kLast, kFirst},
                                                                          {kLast, kOnly},
                                                                          {kFirst, kOnly},
                                                                          {kOnly, kFirst}}));
  CAPTURE(from, to);
  sweep([wanted = from](
            const wire::Packet& packet) { return has_data(packet) && packet.opcode().position() == wanted; },
        move_to(to));
}

TEST_CASE("An opcode of another message, or a reserved one, is caught at its frame") {
  const wire::Operation operation = GENERATE(wire::Operation::kWriteMiddle, wire::Operation{0x15});
  sweep(
      [](const wire::Packet& packet) {
        return packet.opcode().family() == Family::kSend && !packet.opcode().starts_message();
      },
      [&](TransportHeaders& headers, Payload& /*payload*/) {
        headers.bth.opcode = {wire::Service::kRc, operation};
      });
}

TEST_CASE("A wrong length is caught at its frame") {
  const int step = GENERATE(4, -4);
  CAPTURE(step);
  // A send may end with any length.
  sweep(
      [](const wire::Packet& packet) {
        const bool is_free = packet.opcode().family() == Family::kSend && packet.opcode().ends_message();
        return has_data(packet) && !is_free && packet.payload.size() > 4;
      },
      [&](TransportHeaders& /*headers*/, Payload& payload) {
        payload.resize(payload.size() + static_cast<std::size_t>(step));
      });
}

TEST_CASE("A payload where none belongs is caught at its frame") {
  sweep([](const wire::Packet& packet) { return !has_data(packet); },
        [](TransportHeaders& /*headers*/, Payload& payload) { payload.resize(4); });
}

TEST_CASE("A divergence says what was expected, what was seen, and what our state machine made of it") {
  Recording recording = soft_roce("rc-write");
  recording.at(10).alter([](TransportHeaders& /*headers*/, Payload& payload) { payload.resize(1000); });
  const Replayed replayed{recording};
  const analysis::Finding& finding = replayed.analyser.findings().kept().at(0);
  CHECK(finding.frame == 11);
  CHECK(finding.kind == Kind::kBadLength);
  CHECK(finding.expected == "the path MTU of 1024 bytes");
  CHECK(finding.seen == "1000 bytes");
  CHECK_THAT(finding.engine, Catch::Matchers::StartsWith("Our responder fails on it: "));
}

TEST_CASE("A repeated atomic must be answered with the value of its first answer") {
  const std::uint64_t second_answer = GENERATE(5U, 6U);
  Recording recording;
  CaptureScript script{recording};
  script.fetch_add(1, 1).atomic_ack(1, 1, 5);
  script.wait(std::chrono::milliseconds{70}).fetch_add(1, 1).atomic_ack(1, 1, second_answer);
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kChangedAtomicResult) == (second_answer == 5 ? Frames{} : Frames{4}));
  CHECK(replayed.violations() == replayed.frames_of(Kind::kChangedAtomicResult));
}

TEST_CASE("A retransmission must be the same request") {
  Recording recording;
  CaptureScript script{recording};
  script.write(1, std::byte{1}).wait(std::chrono::milliseconds{70}).write(1, std::byte{1}, 8).ack(1, 1);
  CHECK(Replayed{recording}.frames_of(Kind::kChangedRetransmission) == Frames{2});
}

TEST_CASE("An ACK one past the last request, and an answer of the wrong kind, are caught") {
  Recording recording;
  CaptureScript script{recording};
  script.send(1).ack(1, 1).send(2).ack(2, 2);
  SECTION("one past") {
    script.send(3).ack(4, 3);
    CHECK(Replayed{recording}.frames_of(Kind::kUnsentAcknowledged) == Frames{6});
  }
  SECTION("wrong kind") {
    script.read(3).atomic_ack(3, 3, 0);
    CHECK(Replayed{recording}.frames_of(Kind::kBadOpcode) == Frames{6});
  }
  SECTION("reserved syndrome") {
    script.send(3).ack(3, 3, wire::Syndrome{0x40});
    CHECK(Replayed{recording}.frames_of(Kind::kBadHeader) == Frames{6});
  }
}

}  // namespace
}  // namespace rocemu::test
