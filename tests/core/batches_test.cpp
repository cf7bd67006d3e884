// Several messages in one burst, which share their access to memory and can fail in the middle of it.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("The sends of one turn are read together, and stop at the first that cannot be") {
  Script s;
  const std::uint32_t first = s.post({.length = 8, .address = 0});
  const std::uint32_t second = s.post({.length = 3 * kMtu, .address = 1024});
  const std::uint32_t third = s.post({.opcode = SendOpcode::kRead, .length = 8});
  s.host.memory.unreachable = {1024 + kMtu + 5, 1};
  s.expect(kSendOnly, 100);
  s.expect(kSendFirst, 101);
  s.expect_silence();
  s.expect_no_completion();

  s.inject_ack(100);
  s.expect_completion(first);
  s.expect_completion(second, WcStatus::kLocalProtectionError);
  s.expect_completion(third, WcStatus::kFlushed);
}

TEST_CASE("The writes of one burst land in their order, each with its last byte last") {
  Script s;
  s.inject_burst({{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)},
                  {.operation = kWriteOnly, .psn = 101, .length = 1, .reth = s.reth(8, 1)},
                  {.operation = kWriteOnly, .psn = 102, .length = 8, .reth = s.reth(9, 8)}});
  CHECK(s.host.memory.writes == std::vector<Range>{{0, 7}, {7, 1}, {8, 1}, {9, 7}, {16, 1}});
  s.expect_ack(102, 3);
}

TEST_CASE(
    "Of the sends in a burst, those before one that cannot be placed complete, and those after it are "
    "flushed") {
  Script s;
  for (const std::uint32_t tag : {1U, 2U, 3U, 4U}) s.post_receive(tag, {tag * 1024UL, 1024});
  s.host.memory.unreachable = {2048 + kMtu, 1};
  s.inject_burst({{.operation = kSendOnly, .psn = 100, .length = 8},
                  {.operation = kSendFirst, .psn = 101, .length = kMtu},
                  {.operation = kSendLast, .psn = 102, .length = 8},
                  {.operation = kSendOnly, .psn = 103, .length = 8},
                  {.operation = kSendFirst, .psn = 104, .length = kMtu}});
  const Sent nak = s.expect(kAcknowledge, 102);
  CHECK(std::pair{nak.aeth.syndrome, nak.aeth.msn} ==
        std::pair{Syndrome::nak(NakCode::kRemoteOperationalError), 1U});
  s.expect_completion(1);
  s.expect_completion(2, WcStatus::kLocalProtectionError);
  s.expect_completion(3, WcStatus::kFlushed);
  s.expect_completion(4, WcStatus::kFlushed);
  CHECK((s.holds({1024, 8}, payload_byte(100)) && s.holds({3072, 2048}, std::byte{})));
  s.expect_events({});
}

TEST_CASE("A write that cannot be placed is refused before whatever follows it in the burst") {
  Script s;
  s.post_receive(1, {4096, 64});
  s.host.memory.unreachable = {64, 1};
  const Frame last = GENERATE_REF(Frame{.operation = kSendOnly, .psn = 102, .length = 8},
                                  Frame{.operation = kReadRequest, .psn = 102, .reth = s.reth(0, 8)},
                                  Frame{.operation = kWriteOnly, .psn = 102, .length = 8, .reth = {0, 1, 8}},
                                  Frame{.operation = kSendOnly, .psn = 110, .length = 8});
  s.inject_burst({{.operation = kWriteOnly, .psn = 100, .length = 8, .reth = s.reth(0, 8)},
                  {.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(64, 8)},
                  last});
  s.expect_nak(101, NakCode::kRemoteAccessError);
  s.expect_silence();
  s.expect_completion(1, WcStatus::kFlushed);
  s.expect_events({EventType::kQpAccessError});
  CHECK(s.count(Counter::kWritesServed) == 1);
}

TEST_CASE("Once a probe has found no receive, the next waits a moment") {
  Script s;
  s.post({});
  s.expect(kSendOnly, 100);
  s.inject_ack(100, Syndrome::ack_with_credits(0));
  s.post({});
  s.post({});
  s.expect(kSendOnly, 101);
  s.inject_ack(101, Syndrome::receiver_not_ready(12));
  s.advance(640us);
  s.expect(kSendOnly, 101);
  s.inject_ack(101, Syndrome::ack_with_credits(0));
  s.expect_silence(19us);
  s.advance(1us);
  s.expect(kSendOnly, 102);
}

}  // namespace

}  // namespace rocemu::test
