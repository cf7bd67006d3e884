// End-to-end credits, in both directions.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("An ACK tells how many receives are posted, rounded down to a code") {
  const auto [posted, told] =
      GENERATE(table<std::uint32_t, std::uint32_t>({{0, 0}, {1, 1}, {5, 4}, {6, 6}, {100, 96}}));
  Script s;
  for (std::uint32_t tag = 0; tag <= posted; ++tag) s.post_receive(tag, {0, 8});
  s.inject({.operation = kSendOnly, .psn = 100});
  CHECK(s.expect(kAcknowledge, 100).aeth.syndrome.credits() == told);
}

TEST_CASE("A requester sends what it has credit for and one probe, and goes on with new credits") {
  Script s;
  s.post({});
  s.expect(kSendOnly, 100);
  s.inject_ack(100, Syndrome::ack_with_credits(2));
  for (int count = 0; count < 5; ++count) s.post({.length = 2 * kMtu});
  s.expect_psns(101, 104);
  CHECK(s.expect(kSendFirst, 105).bth.ack_request);
  s.expect_silence();

  s.inject_ack(105, Syndrome::ack_with_credits(3));
  s.expect_psns(106, 110);
  s.expect_silence();
}

TEST_CASE("A WQE that takes no receive needs no credit, and nor does a peer that does not count") {
  Script s;
  const bool counts = GENERATE(true, false);
  s.post({});
  s.expect(kSendOnly, 100);
  s.inject_ack(100, counts ? Syndrome::ack_with_credits(0) : Syndrome{});
  for (int count = 0; count < 5; ++count) s.post({.opcode = counts ? SendOpcode::kWrite : SendOpcode::kSend});
  s.expect_psns(101, 105);
}

TEST_CASE("A repeated ACK brings credits, though it acknowledges nothing") {
  Script s;
  s.post({});
  s.expect(kSendOnly, 100);
  s.inject_ack(100, Syndrome::ack_with_credits(0));
  for (int count = 0; count < 3; ++count) s.post({});
  s.expect(kSendOnly, 101);
  s.expect_silence();
  s.inject_ack(100, Syndrome::ack_with_credits(4));
  s.expect_psns(102, 103);
  CHECK(s.count(Counter::kDropStaleResponse) == 0);
}

}  // namespace
}  // namespace rocemu::test
