// SQD and SQE, with WQEs in progress.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

void drain(Script& s) {
  s.host.modify(s.qp, {abi::QpAttribute::kState, abi::QpAttribute::kDrainedNotify},
                {.state = QpState::kSendQueueDrained, .notifies_when_drained = 1});
}

TEST_CASE("A draining QP finishes what has begun, with retries, and starts nothing else") {
  Script s;
  const std::uint32_t begun = s.post({.length = 200 * kMtu});
  s.post({});
  s.expect_psns(100, 227);
  drain(s);
  CHECK(s.host.context.serve(abi::QueryQp{s.qp.handle}).is_draining == 1);
  CHECK_THROWS_WITH(s.host.modify(s.qp, {abi::QpAttribute::kTimeout}, {.timeout = 1}),
                    has_text("not drained"));

  s.inject_ack(200, Syndrome::nak(NakCode::kSequenceError));
  s.expect_psns(200, 299);
  s.expect_silence();
  s.expect_events({});
  s.inject_ack(299);
  s.expect_completion(begun);
  s.expect_events({EventType::kSendQueueDrained});
  s.expect_silence(10 * kAckTimeout);

  s.host.move_to(s.qp, QpState::kReadyToSend);
  s.expect(kSendOnly, 300);
}

TEST_CASE("A drained QP still answers, and its new timeout and retry count take effect") {
  Script s;
  s.host.move_to(s.qp, QpState::kSendQueueDrained);
  s.expect_events({});
  s.inject({.operation = kWriteOnly, .psn = 100, .length = 4, .reth = s.reth(0, 4)});
  s.expect_ack(100, 1);

  s.host.modify(s.qp, {abi::QpAttribute::kTimeout, abi::QpAttribute::kRetryCount},
                {.timeout = 15, .retry_count = 0});
  const std::uint32_t tag = s.post({});
  s.host.move_to(s.qp, QpState::kReadyToSend);
  s.expect(kSendOnly, 100);
  s.expect_silence((2 * kAckTimeout) - 1ns);
  s.expect_no_completion();
  s.advance(1ns);
  s.expect_completion(tag, WcStatus::kRetryExceeded);
}

TEST_CASE("A QP that fails while it drains flushes, and never says that it has drained") {
  Script s;
  const std::uint32_t begun = s.post({});
  s.expect(kSendOnly, 100);
  drain(s);
  const std::uint32_t held = s.post({});
  s.inject_ack(100, Syndrome::nak(NakCode::kInvalidRequest));
  s.expect_completion(begun, WcStatus::kRemoteInvalidRequest);
  s.expect_completion(held, WcStatus::kFlushed);
  s.expect_events({});
}

TEST_CASE("A QP in SQE still receives") {
  Script s{{.type = GENERATE(QpType::kUc, QpType::kUd)}};
  s.post_receive(7, {0, 100});
  const std::uint32_t bad = s.post({.length = 1, .lkey = 1});
  const std::uint32_t next = s.post({});
  s.expect_silence();
  s.expect_completion(bad, WcStatus::kLocalProtectionError);
  s.expect_completion(next, WcStatus::kFlushed);
  s.expect_state(QpState::kSendQueueError);
  s.inject({.operation = kSendOnly, .psn = 100, .length = 8});
  s.expect_completion(7);
}

}  // namespace
}  // namespace rocemu::test
