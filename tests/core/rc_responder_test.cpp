// PSNs, duplicates and placement at an RC responder, where the choice is ours.
// The rules that hold for every implementation are in emulator/conformance/cases/.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("The RC responder acknowledges only when it is asked") {
  Script s;
  s.post_receive(7, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  s.expect_silence(1s);
  s.inject({.operation = kSendMiddle, .psn = 101, .length = kMtu});
  s.expect_ack(101, 0);
  s.inject({.operation = kSendLastImmediate, .psn = 102, .length = 3});
  s.expect_ack(102, 1);
  CHECK(s.expect_completion(7).flags == abi::Flags{abi::CqeFlag::kImmediate});
}

TEST_CASE("One ACK answers a whole burst") {
  Script s;
  s.inject_burst({{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)},
                  {.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(8, 8)},
                  {.operation = kWriteOnly, .psn = 102, .length = 8, .reth = s.reth(16, 8)}});
  s.expect_ack(102, 3);
  s.expect_silence();
}

TEST_CASE("Every request beyond a gap is counted, whether it gets a NAK or not") {
  Script s;
  s.inject_burst({{.operation = kSendOnly, .psn = 101}, {.operation = kSendOnly, .psn = 102}});
  CHECK(s.count(Counter::kOutOfSequenceRequests) == 2);
}

TEST_CASE("Half the PSN space ahead is where a gap turns into a duplicate") {
  Script s;
  s.inject({.operation = kSendOnly, .psn = 100 + 0x80'0000});
  s.expect_ack(99, 0);
  s.inject({.operation = kSendOnly, .psn = 100 + 0x7F'FFFF});
  s.expect_nak(100, NakCode::kSequenceError);
}

TEST_CASE("A duplicate send or write is acknowledged with the latest PSN, and not executed") {
  Script s;
  s.post_receive(1, {0, 64});
  s.post_receive(2, {64, 64});
  const Frame send{.operation = kSendOnly, .psn = 100, .length = 8};
  const Frame write{.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(512, 8)};
  s.inject_burst({send, write});
  s.expect_ack(101, 2);
  s.expect_completion(1);

  s.host.memory.writes.clear();
  s.inject(GENERATE(0, 1) == 0 ? send : write);
  s.expect_ack(101, 2);
  s.expect_no_completion();
  CHECK(s.memory_is_untouched());
  CHECK(s.count(Counter::kDuplicateRequests) == 1);
}

TEST_CASE("The ACK for a duplicate never has the PSN of a read or an atomic") {
  Script s;
  const Frame write{.operation = kWriteOnly, .psn = 100};
  const Frame read{.operation = kReadRequest, .psn = 101, .reth = s.reth(0, 8)};
  const Frame add{.operation = kFetchAdd, .psn = 101, .atomic = {0, s.mr.key, 1}};
  const bool reads = GENERATE(true, false);
  s.inject_burst({write, reads ? read : add});
  s.expect(reads ? kReadResponseOnly : kAtomicAcknowledge, 101);
  s.inject(write);
  s.expect_ack(100, 2);

  s.inject({.operation = kWriteOnly, .psn = 102});
  s.expect_ack(102, 3);
  s.inject(write);
  s.expect_ack(102, 3);
}

TEST_CASE("A read takes one PSN for each response, and a duplicate reads memory again") {
  Script s;
  s.inject({.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 600)});
  CHECK(s.expect(kReadResponseFirst, 100).aeth.msn == 1);
  CHECK(s.expect(kReadResponseMiddle, 101).payload == std::vector(kMtu, std::byte{}));
  CHECK(s.expect(kReadResponseLast, 102).payload.size() == 88);
  s.inject({.operation = kWriteOnly, .psn = 103});
  s.expect_ack(103, 2);

  std::ranges::fill(s.host.memory.at({0, 600}), std::byte{9});
  SECTION("from the middle, restarting with First") {
    s.inject({.operation = kReadRequest, .psn = 101, .reth = s.reth(256, 344)});
    CHECK(s.expect(kReadResponseFirst, 101).payload == std::vector(kMtu, std::byte{9}));
    CHECK(s.expect(kReadResponseLast, 102).aeth.msn == 1);
  }
  SECTION("for the last packet, restarting with Only") {
    s.inject({.operation = kReadRequest, .psn = 102, .reth = s.reth(512, 88)});
    CHECK(s.expect(kReadResponseOnly, 102).payload == std::vector(88, std::byte{9}));
  }
  SECTION("but not for other memory than the original's") {
    s.inject({.operation = kReadRequest, .psn = 101, .reth = GENERATE_REF(s.reth(256, 345), s.reth(0, 344))});
    CHECK(s.count(Counter::kDropForgottenDuplicate) == 1);
  }
  s.expect_silence();
}

TEST_CASE("A duplicate older than the responder's resources is dropped silently") {
  Script s{{.reads_and_atomics = 2}};
  const auto add = [&](std::uint32_t psn) {
    return Frame{.operation = kFetchAdd, .psn = psn, .atomic = {0, s.mr.key, 1}};
  };
  for (std::uint32_t psn = 100; psn < 103; ++psn) {
    s.inject(add(psn));
    s.expect(kAtomicAcknowledge, psn);
  }
  s.inject(add(100));
  s.expect_silence();
  CHECK(s.count(Counter::kDropForgottenDuplicate) == 1);
  s.inject(add(101));
  CHECK(s.expect(kAtomicAcknowledge, 101).atomic_ack.original == 1);
  CHECK(s.word(0) == 3);
}

TEST_CASE("The packet of a write that gets an RNR NAK is not placed") {
  Script s;
  s.inject_burst({{.operation = kWriteFirst, .psn = 100, .length = kMtu, .reth = s.reth(0, 260)},
                  {.operation = kWriteLastImmediate, .psn = 101, .length = 4}});
  s.expect_nak(101, Syndrome::receiver_not_ready(12));
  CHECK(s.holds({0, kMtu}, payload_byte(100)));
  CHECK(s.holds({kMtu, 4}, std::byte{}));
}

TEST_CASE("A run of packets is placed with one access, and a write's last byte after it") {
  Script s;
  s.inject_burst({{.operation = kWriteFirst, .psn = 100, .length = kMtu, .reth = s.reth(64, 600)},
                  {.operation = kWriteMiddle, .psn = 101, .length = kMtu},
                  {.operation = kWriteLast, .psn = 102, .length = 88}});
  CHECK(s.host.memory.writes == std::vector<Range>{{64, 599}, {663, 1}});
}

TEST_CASE("A read sees the write just before it in the same burst") {
  Script s;
  s.inject_burst({{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)},
                  {.operation = kReadRequest, .psn = 101, .reth = s.reth(0, 8)}});
  CHECK(s.expect(kReadResponseOnly, 101).payload == std::vector(8, payload_byte(100)));
  s.expect_silence();
}

TEST_CASE("Acknowledgements that are due are still sent if the QP goes away first") {
  Script s;
  s.inject_burst({{.operation = kFetchAdd, .psn = 100, .atomic = {0, s.mr.key, 1}},
                  {.operation = kWriteOnly, .psn = 101}});
  SECTION("destroyed") { s.host.context.serve(abi::Destroy{abi::ObjectKind::kQp, s.qp.handle}); }
  SECTION("reset") { s.host.move_to(s.qp, QpState::kReset); }
  SECTION("moved to the error state") { s.host.move_to(s.qp, QpState::kError); }
  s.expect(kAtomicAcknowledge, 100);
  s.expect_ack(101, 2);
  s.expect_silence();
}

TEST_CASE("A late duplicate of a read whose MR is gone does not end the connection") {
  Script s;
  const Frame read{.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 8)};
  s.inject(read);
  s.expect(kReadResponseOnly, 100);
  s.deregister();
  s.inject(read);
  s.expect_nak(100, NakCode::kRemoteAccessError);
  s.expect_state(QpState::kReadyToSend);
}

}  // namespace
}  // namespace rocemu::test
