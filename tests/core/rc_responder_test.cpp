// PSNs, duplicates and placement at an RC responder.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("The RC responder executes the expected PSN, and acknowledges when asked") {
  Script s;
  s.post_receive(7, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  s.expect_silence(1s);
  s.inject({.operation = kSendMiddle, .psn = 101, .length = kMtu});
  s.expect_ack(101, 0);
  s.expect_no_completion();
  s.inject({.operation = kSendLastImmediate, .psn = 102, .length = 3, .immediate = 42});
  s.expect_ack(102, 1);

  const abi::Cqe completion = s.expect_completion(7);
  CHECK(completion.byte_length == 515);
  CHECK(completion.immediate == 42);
  CHECK(completion.flags == abi::Flags{abi::CqeFlag::kImmediate});
  CHECK(s.holds({0, kMtu}, payload_byte(100)));
  CHECK(s.holds({512, 3}, payload_byte(102)));
  CHECK(s.holds({515, 16}, std::byte{}));
}

TEST_CASE("One ACK answers a whole burst") {
  Script s;
  s.inject_burst({{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)},
                  {.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(8, 8)},
                  {.operation = kWriteOnly, .psn = 102, .length = 8, .reth = s.reth(16, 8)}});
  s.expect_ack(102, 3);
  s.expect_silence();
}

TEST_CASE("A gap gets one NAK, and recovery works across the PSN wrap") {
  Script s{{.psn = 0xFF'FFFF}};
  s.post_receive(7, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 0xFF'FFFF, .length = kMtu, .ack_request = false});
  s.inject({.operation = kSendLast, .psn = 1, .length = 8});
  s.expect_nak(0, NakCode::kSequenceError);
  s.inject({.operation = kSendLast, .psn = 1, .length = 8});
  s.expect_silence(10ms);

  s.inject({.operation = kSendMiddle, .psn = 0, .length = kMtu, .ack_request = false});
  s.inject({.operation = kSendLast, .psn = 1, .length = 8});
  s.expect_ack(1, 1);
  CHECK(s.expect_completion(7).byte_length == 520);

  s.inject({.operation = kSendOnly, .psn = 3});
  s.expect_nak(2, NakCode::kSequenceError);
  CHECK(s.count(Counter::kOutOfSequenceRequests) == 3);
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

TEST_CASE("A duplicate atomic returns the saved value, and is not executed again") {
  Script s;
  s.set_word(8, 40);
  const Frame add{
      .operation = kFetchAdd, .psn = 100, .atomic = {.address = 8, .rkey = s.mr.key, .swap_or_add = 2}};
  const Frame hit{.operation = kCompareSwap, .psn = 101, .atomic = {8, s.mr.key, 77, 42}};
  const Frame miss{.operation = kCompareSwap, .psn = 102, .atomic = {8, s.mr.key, 5, 42}};
  for (int round = 0; round < 2; ++round) {
    s.inject_burst({add, hit, miss});
    CHECK(s.expect(kAtomicAcknowledge, 100).atomic_ack.original == 40);
    CHECK(s.expect(kAtomicAcknowledge, 101).atomic_ack.original == 42);
    const Sent last = s.expect(kAtomicAcknowledge, 102);
    CHECK(last.atomic_ack.original == 77);
    CHECK(last.aeth.msn == 3);
    CHECK(s.word(8) == 77);
  }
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

TEST_CASE("With no receive posted, the RNR NAK has the QP's timer and the expected PSN stays") {
  Script s{{.min_rnr_timer = 24}};
  s.inject_burst({{.operation = kSendFirst, .psn = 100, .length = kMtu},
                  {.operation = kSendLast, .psn = 101, .length = 1}});
  s.expect_nak(100, Syndrome{0x38});
  s.expect_silence();
  s.post_receive(1, {0, 512});
  s.inject_burst({{.operation = kSendFirst, .psn = 100, .length = kMtu},
                  {.operation = kSendLast, .psn = 101, .length = 1}});
  s.expect_ack(101, 1);
  s.expect_completion(1);
}

TEST_CASE("A write with immediate takes its receive on the last packet") {
  Script s;
  const Frame last{.operation = kWriteLastImmediate, .psn = 101, .length = 4, .immediate = 6};
  s.inject_burst({{.operation = kWriteFirst, .psn = 100, .length = kMtu, .reth = s.reth(0, 260)}, last});
  s.expect_nak(101, Syndrome::receiver_not_ready(12));
  CHECK(s.holds({0, kMtu}, payload_byte(100)));
  CHECK(s.holds({kMtu, 4}, std::byte{}));

  s.post_receive(1, {4096, 0});
  s.inject(last);
  s.expect_ack(101, 1);
  const abi::Cqe completion = s.expect_completion(1);
  CHECK(completion.opcode == abi::CqeOpcode::kReceiveWriteWithImmediate);
  CHECK(completion.byte_length == 260);
  CHECK(completion.immediate == 6);
}

TEST_CASE("An empty read or write skips the key and address checks") {
  Script s;
  const wire::Reth nonsense{.address = ~0ULL, .rkey = 1, .length = 0};
  s.inject({.operation = kWriteOnly, .psn = 100, .reth = nonsense});
  s.expect_ack(100, 1);
  s.inject({.operation = kReadRequest, .psn = 101, .reth = nonsense});
  CHECK(s.expect(kReadResponseOnly, 101).payload.empty());
}

TEST_CASE("An ACK waits behind the responses to an earlier read") {
  Script s;
  s.inject_burst({{.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 40 * kMtu)},
                  {.operation = kWriteOnly, .psn = 140}});
  s.expect_psns(100, 139);
  s.expect_ack(140, 2);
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
