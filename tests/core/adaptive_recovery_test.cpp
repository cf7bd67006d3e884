// `--recovery adaptive`: loss probes, the window, and the time at which a QP fails.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

constexpr Time kRoundTrip = 100us;
/// One round trip, and four times the first estimate of its deviation.
constexpr Time kProbeInterval = 3 * kRoundTrip;

/// A QP that has measured one round trip, and whose next PSN is 101.
struct AdaptiveScript : Script {
  explicit AdaptiveScript(std::uint8_t retry_count = 7, std::uint8_t timeout = 14)
      : Script{{.timeout = timeout,
                .retry_count = retry_count,
                .tuning = {.recovery = transport::Recovery::kAdaptive}}} {
    const std::uint32_t tag = post({.opcode = SendOpcode::kWrite});
    expect(kWriteOnly, 100);
    advance(kRoundTrip);
    inject_ack(100);
    expect_completion(tag);
  }

  std::uint32_t post_write(std::uint32_t packets) {
    return post({.opcode = SendOpcode::kWrite, .length = packets * kMtu});
  }
  void await_probe_time(Time interval = kProbeInterval) {
    expect_silence(interval - 1ns);
    advance(1ns);
  }
};

TEST_CASE("After a silence the oldest packet goes again, alone and with AckReq") {
  AdaptiveScript s;
  const std::uint32_t tag = s.post_write(4);
  s.expect_psns(101, 104);
  s.await_probe_time();
  CHECK(s.expect(kWriteFirst, 101).bth.ack_request);
  s.expect_silence();

  SECTION("If the peer had lost that one, the rest follow") {
    s.inject_ack(101);
    s.expect_psns(102, 104);
  }
  SECTION("If only the ACK was lost, nothing else is sent again") {}
  SECTION("If the peer had lost the last one, a second probe is for that") {
    s.inject_ack(103);
    s.await_probe_time(2 * kProbeInterval);
    s.expect(kWriteLast, 104);
  }
  s.inject_ack(104);
  s.expect_completion(tag);
  s.expect_silence(1s);
  CHECK(s.count(Counter::kLossProbes) > 0);
  CHECK(s.count(Counter::kAckTimeouts) == 0);
}

TEST_CASE("The probe for a read asks for what is still missing") {
  AdaptiveScript s;
  const std::uint32_t tag = s.post({.opcode = SendOpcode::kRead, .length = 2 * kMtu});
  s.expect(kReadRequest, 101);
  s.advance(kRoundTrip);
  s.inject({.operation = kReadResponseFirst, .psn = 101, .length = kMtu});
  s.advance(kProbeInterval);
  CHECK(s.expect(kReadRequest, 102).reth ==
        wire::Reth{Script::kRemoteAddress + kMtu, Script::kRemoteKey, kMtu});
  s.inject({.operation = kReadResponseOnly, .psn = 102, .length = kMtu});
  s.expect_completion(tag);
}

TEST_CASE("Probes back off, and a QP fails at the same time as without them") {
  const auto retry_count = GENERATE(as<std::uint8_t>{}, 0, 3);
  AdaptiveScript s{retry_count};
  const std::uint32_t tag = s.post_write(1);
  s.drain();
  const Time start = s.host.device.now();
  while (s.host.state_of(s.qp) == QpState::kReadyToSend) {
    s.advance(s.host.next_deadline() - s.host.device.now());
    s.drain();
  }
  s.expect_completion(tag, WcStatus::kRetryExceeded);
  CHECK(s.host.device.now() - start == (retry_count + 1) * kAckTimeout);
  CHECK(s.count(Counter::kAckTimeouts) == retry_count + 1U);
  // They double from 300 us, until the interval exceeds the ACK timeout of 67 ms.
  CHECK(s.count(Counter::kLossProbes) == (retry_count == 0 ? 7 : 8));
}

TEST_CASE("A QP with no ACK timer, or one that waits out an RNR delay, does not probe") {
  SECTION("no timer") {
    AdaptiveScript s{7, 0};
    s.post_write(1);
    s.drain();
    s.expect_silence(10s);
  }
  SECTION("RNR") {
    AdaptiveScript s;
    s.post({});
    s.expect(kSendOnly, 101);
    s.inject_ack(101, Syndrome::receiver_not_ready(20));
    s.expect_silence(wire::rnr_delay(20) - 1ns);
    CHECK(s.count(Counter::kLossProbes) == 0);
  }
}

TEST_CASE("The RNR NAKs that probes draw use no retry") {
  Script s{{.rnr_retry = 1, .tuning = {.recovery = transport::Recovery::kAdaptive}}};
  const std::uint32_t tag = s.post({});
  // The send and two probes leave at 0, 4 and 12 ms, and each is refused 20 ms later.
  for (const Time pause : {4ms, 8ms, 8ms}) {
    s.expect(kSendOnly, 100);
    s.advance(pause);
  }
  for (const Time pause : {4ms, 8ms, 4ms}) {
    s.expect_silence();
    s.inject_ack(100, Syndrome::receiver_not_ready(12));
    s.advance(pause);
  }
  s.expect(kSendOnly, 100);
  s.inject_ack(100);
  s.expect_completion(tag);
}

TEST_CASE("A probe in the middle of going back does not skip what is still to be sent again") {
  AdaptiveScript s;
  s.post_write(128);
  s.drain();
  s.inject_ack(101, Syndrome::nak(NakCode::kSequenceError));
  s.expect_psns(101, 164);
  s.await_probe_time();
  s.expect(kWriteFirst, 101);
  s.inject_ack(164);
  s.expect_psns(165, 228);
}

TEST_CASE("Each loss halves the window, down to eight packets") {
  AdaptiveScript s;
  s.post_write(400);
  std::vector<std::size_t> flights{s.drain().size()};
  while (flights.size() < 6) {
    s.inject_ack(101, Syndrome::nak(NakCode::kSequenceError));
    flights.push_back(s.drain().size());
  }
  CHECK(flights == std::vector<std::size_t>{128, 64, 32, 16, 8, 8});
}

TEST_CASE("The window doubles on a long path, and not on one whose round trip grows with it") {
  const bool is_queueing = GENERATE(false, true);
  AdaptiveScript s;
  for (int wqe = 0; wqe < 40; ++wqe) s.post_write(400);
  std::vector<std::size_t> flights;
  for (std::uint32_t last = 100; flights.size() < 5;) {
    const auto packets = static_cast<std::uint32_t>(flights.emplace_back(s.drain().size()));
    s.advance(is_queueing ? kRoundTrip * packets / 128 : kRoundTrip);
    s.inject_ack(last += packets);
  }
  CHECK(flights == (is_queueing ? std::vector<std::size_t>{128, 256, 256, 256, 256}
                                : std::vector<std::size_t>{128, 256, 512, 1024, 2048}));
}

}  // namespace
}  // namespace rocemu::test
