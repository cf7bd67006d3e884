// What the protocol leaves to the peers, and what a capture cannot show, is no divergence.
#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;
using analysis::RetryCause;

std::uint64_t retries(const Replayed& replayed, RetryCause cause) {
  return replayed.connections.at(0).first().stats.retransmissions.at(static_cast<std::size_t>(cause));
}

TEST_CASE("ACKs may be coalesced, repeated, unasked for, late and full of credits") {
  Recording recording;
  CaptureScript script{recording};
  script.send(10).send(11).send(12).ack(12, 3, wire::Syndrome{4}).wait(2ms).ack(12, 3, wire::Syndrome{9});
  script.send(13, wire::Operation::kSendFirst, CaptureScript::kMtu).ack(13, 3);
  script.send(14, wire::Operation::kSendLast).read(15).wait(3s).read_response(15, 5, {});
  const Replayed replayed{recording};
  CHECK(replayed.text(Severity::kEvent).empty());
  CHECK(replayed.checked() == recording.size());
  CHECK(replayed.connections.at(0).first().stats.confirmed_bytes == (5 * 8) + CaptureScript::kMtu);
}

TEST_CASE("Loss is told apart by the side of the capture point") {
  Recording recording;
  CaptureScript script{recording};
  script.send(1).ack(1, 1);
  const auto check = [&](std::string_view words, RetryCause cause, std::uint64_t count) {
    const Replayed replayed{recording};
    CHECK(replayed.violations().empty());
    CHECK_THAT(replayed.text(), has_text(std::string{words}));
    CHECK(retries(replayed, cause) == count);
  };
  SECTION("a request before it") {
    script.send(3).nak(2, 1).send(2).send(3).ack(3, 3);
    check("lost before the capture point, and sent again at frame 5", RetryCause::kNak, 2);
  }
  SECTION("a request behind it") {
    script.send(2).send(3).nak(2, 1).send(2).send(3).ack(3, 3);
    check("Frame 3 had it, so it was lost or overtaken behind the capture point", RetryCause::kNak, 2);
  }
  SECTION("an ACK behind it") {
    script.send(2).ack(2, 2).wait(67ms).send(2).ack(2, 2);
    check("the answer was lost behind the capture point", RetryCause::kTimeout, 1);
  }
  SECTION("an ACK before it, or the request behind") {
    script.send(2).wait(67ms).send(2).ack(2, 2);
    check("Frame 3 was lost behind the capture point, or its answer before it", RetryCause::kTimeout, 1);
  }
}

TEST_CASE("A read that contradicts a write is a note, unless the memory is passive") {
  Recording recording;
  CaptureScript script{recording};
  script.write(1, std::byte{0xAA}).ack(1, 1).read(2).read_response(2, 2, std::byte{0xAA});
  script.read(3, 64).read_response(3, 3, std::byte{0x55});  // Never written, so anything goes.
  script.read(4).read_response(4, 4, std::byte{0xBB});

  const Replayed lenient{recording};
  CHECK(lenient.violations().empty());
  CHECK(lenient.frames_of(Kind::kChangedData) == Frames{8});
  const Replayed strict{recording, {.has_passive_memory = true}};
  CHECK(strict.violations() == Frames{8});
  CHECK_THAT(strict.text(), has_text("Expected 0xaa; seen 0xbb"));
}

TEST_CASE("An atomic that contradicts the one before is a note, unless the memory is passive") {
  Recording recording;
  CaptureScript script{recording};
  script.fetch_add(1, 2).atomic_ack(1, 1, 40).fetch_add(2, 2).atomic_ack(2, 2, 42).fetch_add(3, 2).atomic_ack(
      3, 3, 50);
  CHECK(Replayed{recording}.violations().empty());
  CHECK(Replayed{recording, {.has_passive_memory = true}}.violations() == Frames{6});
  CHECK(Replayed{soft_roce("rc-atomics"), {.has_passive_memory = true}}.text().empty());
}

TEST_CASE("Memory beyond the limit is forgotten, and then blames nobody") {
  constexpr std::uint32_t kPages = 64;
  Recording recording;
  CaptureScript script{recording};
  for (std::uint32_t page = 0; page < kPages; ++page)
    script.write(page, std::byte{1}, page * 4096UL).ack(page, page + 1);
  script.read(kPages).read_response(kPages, kPages + 1, std::byte{2});

  CHECK(Replayed{recording, {.has_passive_memory = true}}.violations().size() == 1);
  const Replayed limited{recording, {.has_passive_memory = true, .memory_bytes = 64 << 10}};
  CHECK(limited.violations().empty());
  CHECK(limited.replayer.coverage().forgotten_pages >= kPages - 16);
}

TEST_CASE("ECN marks and CNPs are counted for the sender that they concern") {
  Recording recording;
  CaptureScript script{recording};
  script.send(1)
      .marked_as_congested()
      .send(2)
      .cnp()
      .ack(2, 2)
      .marked_as_congested()
      .send(3)
      .wait(50us)
      .cnp()
      .ack(3, 3);
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kEcn) == Frames{2});
  CHECK(replayed.frames_of(Kind::kCnp) == Frames{3});
  REQUIRE(replayed.connections.size() == 1);
  CHECK(replayed.connections[0].first().stats.ecn_marks.count == 2);
  CHECK(replayed.connections[0].cnps == std::array<std::uint64_t, 2>{2, 0});
}

TEST_CASE("ACK latency and goodput are those of the frames' times") {
  Recording recording;
  CaptureScript{recording}.send(1).wait(100us).ack(1, 1).wait(600us).send(2).wait(300us).ack(2, 2);
  const Replayed replayed{recording};
  const analysis::ConnectionSummary& connection = replayed.connections.at(0);
  const analysis::Durations& latency = connection.first().stats.ack_latency;
  CHECK(std::tuple{latency.least, latency.mean(), latency.most} == std::tuple{100us, 200us, 300us});
  CHECK(connection.goodput_bits_per_second(connection.first()).value() == Approx(2 * 8 * 8 / 0.001));
}

TEST_CASE("A timeout counts from the request's last copy, also while a gap before it is open") {
  constexpr Time kTimeout = std::chrono::milliseconds{67};
  Recording recording;
  CaptureScript script{recording};
  script.send(0).ack(0, 1).send(2).send(3);
  for (int retry = 0; retry < 3; ++retry) script.wait(kTimeout).send(2).send(3);
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kRetransmission) == Frames{5, 7, 9});
  CHECK_THAT(replayed.text(), has_text("timeout of 67") && !has_text("timeout of 134"));
}

}  // namespace
}  // namespace rocemu::test
