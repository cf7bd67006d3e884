// What an RC requester sends, and how it recovers, where the choice is ours.
// The rules that hold for every implementation are in emulator/conformance/cases/.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

using abi::SendFlag;

constexpr Syndrome kSequenceNak = Syndrome::nak(NakCode::kSequenceError);

TEST_CASE("Only the last packet of a short write with immediate asks for an ACK, and is solicited") {
  Script s;
  s.post({.opcode = SendOpcode::kWriteWithImmediate,
          .length = 300,
          .flags = {SendFlag::kSignalled, SendFlag::kSolicited}});
  const wire::Bth first = s.expect(kWriteFirst, 100).bth;
  const wire::Bth last = s.expect(kWriteLastImmediate, 101).bth;
  CHECK(std::array{first.solicited, first.ack_request, last.solicited, last.ack_request} ==
        std::array{false, false, true, true});
  s.inject_ack(101);
  CHECK(s.expect_completion(0).opcode == abi::CqeOpcode::kWrite);
  s.expect_silence(1h);
}

TEST_CASE("A plain write is never solicited") {
  Script s;
  s.post({.opcode = SendOpcode::kWrite, .flags = {SendFlag::kSolicited}});
  CHECK_FALSE(s.expect(kWriteOnly, 100).bth.solicited);
}

TEST_CASE("An atomic returns the old value in host order") {
  Script s;
  s.post({.opcode = SendOpcode::kCompareSwap, .length = 8});
  s.expect(kCompareSwap, 100);
  s.inject({.operation = kAtomicAcknowledge, .psn = 100, .original = 0x0102'0304'0506'0708});
  CHECK(s.expect_completion(0).byte_length == 8);
  CHECK(s.word(0) == 0x0102'0304'0506'0708);
}

TEST_CASE("Stale ACKs and NAKs, and those for what was never sent, are ignored") {
  Script s;
  s.post({});
  s.post({});
  s.expect_psns(100, 101);
  s.inject_ack(100);
  s.expect_completion(0);

  s.inject_ack(GENERATE(100U, 99U, 102U),
               GENERATE(Syndrome::ack(), kSequenceNak, Syndrome::nak(NakCode::kRemoteAccessError)));
  s.expect_no_completion();
  s.expect_silence();
  CHECK(s.count(Counter::kDropStaleResponse) == 1);
}

TEST_CASE("The send window holds 128 packets, and asks for ACKs on the way") {
  Script s;
  s.post({.length = 200 * kMtu});
  s.expect_psns(100, 162);
  CHECK(s.expect(kSendMiddle, 163).bth.ack_request);
  s.expect_psns(164, 227);
  s.expect_silence();
  s.inject_ack(109);
  s.expect_psns(228, 236);
  CHECK(s.expect(kSendMiddle, 237).bth.ack_request);
  s.expect_silence();
}

TEST_CASE("A sequence NAK covers the PSNs before it, and the retry starts in mid-message") {
  Script s;
  std::ranges::fill(s.host.memory.at({kMtu, kMtu}), std::byte{2});
  s.post({});
  s.post({.opcode = SendOpcode::kWrite, .length = 600});
  s.post({});
  s.expect_psns(100, 104);

  s.inject_ack(102, kSequenceNak);
  s.expect_completion(0);
  s.expect_no_completion();
  CHECK(s.expect(kWriteMiddle, 102).payload == std::vector(kMtu, std::byte{2}));
  s.expect(kWriteLast, 103);
  s.expect(kSendOnly, 104);
  CHECK(s.count(Counter::kRetransmittedPackets) == 3);
}

TEST_CASE("Inline data is sent again as it was when it was posted") {
  Script s;
  std::ranges::fill(s.host.memory.at({0, 300}), std::byte{1});
  s.post({.length = 300, .flags = {SendFlag::kInline}});
  s.expect_psns(100, 101);
  s.deregister();
  std::ranges::fill(s.qp.sends.body(0), std::byte{0xFF});
  s.inject_ack(101, kSequenceNak);
  CHECK(s.expect(kSendLast, 101).payload == std::vector(44, std::byte{1}));
}

TEST_CASE("The ACK timeout is 4.096 us times 2 to the exponent, and restarts on progress") {
  const auto exponent = GENERATE(as<std::uint8_t>{}, 1, 14, 31);
  const Time timeout = 4096ns * (std::int64_t{1} << exponent);
  Script s{{.timeout = exponent}};
  s.post({.length = 600});
  s.expect_psns(100, 102);
  s.expect_silence(timeout - 1ns);
  s.inject_ack(100);
  s.expect_silence(timeout - 1ns);
  s.advance(1ns);
  s.expect_psns(101, 102);
}

TEST_CASE("With back-off, each timeout in a row doubles the next, and progress starts afresh") {
  Script s{{.tuning = {.backs_off = true}}};
  for (const std::uint32_t psn : {100U, 101U}) {
    s.post({});
    for (const int factor : {1, 2, 4}) {
      s.expect(kSendOnly, psn);
      s.expect_silence((factor * kAckTimeout) - 1ns);
      s.advance(1ns);
    }
    s.expect(kSendOnly, psn);
    s.inject_ack(psn);
  }
}

TEST_CASE("Timeout 0 waits for ever") {
  Script s{{.timeout = 0}};
  s.post({});
  s.expect(kSendOnly, 100);
  s.expect_silence(1000h);
  s.expect_no_completion();
}

TEST_CASE("Timeouts and sequence NAKs use up the retry count, even a count of 7") {
  const auto retries = GENERATE(as<std::uint8_t>{}, 0, 2, 7);
  const bool by_timeout = GENERATE(true, false);
  Script s{{.retry_count = retries}};
  s.post({.flags = {}});
  s.post({});
  s.post_receive(9, {0, 8});
  for (int attempt = 0; attempt <= retries; ++attempt) {
    s.expect_psns(100, 101);
    s.expect_no_completion();
    by_timeout ? s.advance(kAckTimeout) : s.inject_ack(100, kSequenceNak);
  }
  s.expect_completion(0, WcStatus::kRetryExceeded);
  s.expect_completion(1, WcStatus::kFlushed);
  s.expect_completion(9, WcStatus::kFlushed);
  s.expect_state(QpState::kError);
  s.expect_events({});
  s.expect_silence(1h);
}

TEST_CASE("Progress refills both retry counts") {
  Script s{{.retry_count = 1, .rnr_retry = 1}};
  for (std::uint32_t psn = 100; psn < 103; ++psn) {
    const std::uint32_t tag = s.post({});
    s.expect(kSendOnly, psn);
    s.advance(kAckTimeout);
    s.expect(kSendOnly, psn);
    s.inject_ack(psn, Syndrome::receiver_not_ready(1));
    s.advance(10us);
    s.expect(kSendOnly, psn);
    s.inject_ack(psn);
    s.expect_completion(tag);
  }
}

TEST_CASE("An RNR NAK makes the requester wait for the time that its code stands for") {
  const auto [code, delay] = GENERATE(table<std::uint8_t, Time>(
      {{0, 655'360us}, {1, 10us}, {5, 60us}, {12, 640us}, {13, 960us}, {24, 40'960us}, {31, 491'520us}}));
  Script s;
  s.post({});
  s.post({});
  s.expect_psns(100, 101);
  s.inject_ack(101, Syndrome::receiver_not_ready(code));
  s.expect_completion(0);
  s.inject_ack(101, kSequenceNak);  // Soft-RoCE sends this too, and it must not cut the wait short.
  s.post({});
  s.expect_silence(delay - 1ns);
  s.advance(1ns);
  s.expect_psns(101, 102);
}

TEST_CASE("A sequence NAK that trails an RNR NAK uses up no retry, even after the delay") {
  Script s{{.retry_count = 0}};
  s.post({});
  s.post({});
  s.expect_psns(100, 101);
  s.inject_ack(100, Syndrome::receiver_not_ready(1));
  s.advance(10us);
  s.expect_psns(100, 101);
  s.inject_ack(100, kSequenceNak);
  s.expect_silence();
  s.inject_ack(101);
  s.expect_completion(0);
}

TEST_CASE("RNR NAKs use up the RNR retry count, except that 7 means for ever") {
  const auto retries = GENERATE(as<std::uint8_t>{}, 0, 6, 7);
  Script s{{.retry_count = 0, .rnr_retry = retries}};
  s.post({});
  for (int attempt = 0; attempt <= (retries == 7 ? 100 : retries); ++attempt) {
    s.expect(kSendOnly, 100);
    s.inject_ack(100, Syndrome::receiver_not_ready(1));
    s.advance(10us);
  }
  if (retries == 7) {
    s.expect(kSendOnly, 100);
  } else {
    s.expect_completion(0, WcStatus::kRnrRetryExceeded);
    s.expect_state(QpState::kError);
  }
}

TEST_CASE("Any answer beyond an unanswered read or atomic is an implicit NAK") {
  Script s;
  const bool is_read = GENERATE(true, false);
  s.post({});
  s.post({.opcode = is_read ? SendOpcode::kRead : SendOpcode::kFetchAdd, .length = 8});
  s.post({});
  s.expect_psns(100, 102);

  s.inject_ack(102, GENERATE(Syndrome::ack(), kSequenceNak, Syndrome::receiver_not_ready(1),
                             Syndrome::nak(NakCode::kInvalidRequest)));
  s.expect_completion(0);
  s.expect_no_completion();
  s.expect(is_read ? kReadRequest : kFetchAdd, 101);
  s.expect(kSendOnly, 102);
}

TEST_CASE("After a lost response, a read is resumed once, for the remainder") {
  Script s;
  s.post({.opcode = SendOpcode::kRead, .length = 1000});
  s.expect(kReadRequest, 100);
  s.inject({.operation = kReadResponseFirst, .psn = 100, .length = kMtu});
  s.inject({.operation = kReadResponseMiddle, .psn = 102, .length = kMtu});
  CHECK(s.expect(kReadRequest, 101).reth ==
        wire::Reth{Script::kRemoteAddress + kMtu, Script::kRemoteKey, 744});
  s.inject({.operation = kReadResponseLast, .psn = 103, .length = 232});
  s.expect_silence();

  // Hardware restarts with First, and soft-RoCE with Middle.
  s.inject_burst(
      {{.operation = GENERATE(kReadResponseFirst, kReadResponseMiddle), .psn = 101, .length = kMtu},
       {.operation = kReadResponseMiddle, .psn = 102, .length = kMtu},
       {.operation = kReadResponseLast, .psn = 103, .length = 232}});
  s.expect_completion(0);
  for (std::uint32_t i = 0; i < 4; ++i) CHECK(s.holds({std::uint64_t{i} * kMtu, 232}, payload_byte(100 + i)));
}

TEST_CASE("No more reads and atomics are outstanding than the initiator depth") {
  Script s{{.reads_and_atomics = 2}};
  for (const SendOpcode opcode :
       {SendOpcode::kRead, SendOpcode::kFetchAdd, SendOpcode::kRead, SendOpcode::kSend}) {
    s.post({.opcode = opcode, .length = 8});
  }
  s.expect_psns(100, 101);
  s.expect_silence();
  s.inject({.operation = kReadResponseOnly, .psn = 100, .length = 8});
  s.expect_psns(102, 103);
}

TEST_CASE("A fenced WQE waits for earlier reads, and then sends the data that they returned") {
  Script s;
  s.post({.opcode = SendOpcode::kRead, .length = 8});
  s.post({.length = 8, .flags = {SendFlag::kFence}});
  s.expect(kReadRequest, 100);
  s.expect_silence();
  s.inject({.operation = kReadResponseOnly, .psn = 100, .length = 8});
  CHECK(s.expect(kSendOnly, 101).payload == std::vector(8, payload_byte(100)));
}

TEST_CASE("A read that takes half of all PSNs waits until nothing else is outstanding") {
  Script s;
  const std::uint32_t key = s.host.register_mr({0, wire::kMaxMessageSize}).key;
  s.post({});
  s.post({.opcode = SendOpcode::kRead, .length = wire::kMaxMessageSize, .lkey = key});
  s.post({});
  s.expect(kSendOnly, 100);
  s.expect_silence();
  s.inject_ack(100);
  CHECK(s.expect(kReadRequest, 101).reth.length == wire::kMaxMessageSize);
  s.expect_silence();
}

}  // namespace
}  // namespace rocemu::test
