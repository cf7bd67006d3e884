// Migration and rate limits, packet by packet.
#include <ratio>

#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

using abi::MigrationState;
using abi::QpAttribute;

MigrationState migration_state(const Script& s) {
  return s.host.context.serve(abi::QueryQp{s.qp.handle}).migration_state;
}

bool is_on_second_port(const Script& s, const Sent& sent) {
  return sent.route.source == s.peer_route(2).destination;
}

void arm(Script& s) {
  s.host.modify(s.qp, {QpAttribute::kAlternatePath, QpAttribute::kMigrationState},
                {.alternate = {.vector = Host::path_to(1, false, 2), .timeout = 14},
                 .migration_state = MigrationState::kRearm});
  CHECK_FALSE(s.expect(kAcknowledge, 99).bth.migrated);
  s.inject({.operation = kAcknowledge, .psn = 99, .migrated = true});
  CHECK(migration_state(s) == MigrationState::kRearm);
  s.inject_ack(99);
  CHECK(migration_state(s) == MigrationState::kArmed);
  s.expect(kAcknowledge, 99);
}

TEST_CASE("When its retries run out, an armed QP has them all again on its alternate path, once") {
  Script s{{.retry_count = 1, .ports = 2}};
  arm(s);
  const std::uint32_t tag = s.post({});
  for (const bool has_migrated : {false, false, true, true}) {
    const Sent sent = s.expect(kSendOnly, 100);
    CHECK(std::pair{sent.bth.migrated, is_on_second_port(s, sent)} == std::pair{has_migrated, has_migrated});
    s.expect_no_completion();
    s.advance(kAckTimeout);
  }
  s.expect_events({EventType::kPathMigrated});
  s.expect_completion(tag, WcStatus::kRetryExceeded);
}

TEST_CASE("An armed responder follows a request on the alternate path, and then drops the old one") {
  Script s{{.ports = 2}};
  arm(s);
  s.post_receive(1, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  s.inject({.operation = kSendLast, .psn = 101, .length = 1, .port = 2});
  CHECK(s.count(Counter::kDropWrongPort) == 1);
  s.inject({.operation = kSendLast, .psn = 101, .length = 1, .migrated = true, .port = 2});
  CHECK(is_on_second_port(s, s.expect(kAcknowledge, 101)));
  CHECK(s.expect_completion(1).byte_length == kMtu + 1);
  s.expect_events({EventType::kPathMigrated});

  s.inject({.operation = kSendLast, .psn = 101, .length = 1});
  s.expect_silence();
  CHECK(s.count(Counter::kDropWrongPort) == 2);
}

TEST_CASE("A request to migrate that comes on another path is dropped, and reported once") {
  Script s{{.ports = 2}};
  arm(s);
  for (int round = 0; round < 3; ++round) s.inject({.operation = kWriteOnly, .psn = 100, .migrated = true});
  s.expect_silence();
  s.expect_events({EventType::kPathMigrationError});
  CHECK(s.count(Counter::kDropBadMigration) == 3);
  CHECK(migration_state(s) == MigrationState::kArmed);
}

TEST_CASE("A QP keeps to the lower of its rate limit and its path's static rate") {
  static constexpr std::uint8_t kCodeOf2500Mbps = 2;
  const auto [kbps, static_rate, expected_kbps] =
      GENERATE(table<std::uint32_t, std::uint8_t, double>({{100'000, 0, 100'000},
                                                           {0, kCodeOf2500Mbps, 2'500'000},
                                                           {100'000, kCodeOf2500Mbps, 100'000},
                                                           {9'000'000, kCodeOf2500Mbps, 2'500'000}}));
  Script s{{.type = QpType::kUc, .state = QpState::kReset}};
  abi::QpAttributes attributes = s.attributes();
  attributes.state = QpState::kReadyToSend;
  attributes.path.static_rate = static_rate;
  s.host.bring_up(s.qp, attributes);
  s.host.modify(s.qp, {QpAttribute::kRateLimit}, {.rate_limit = {.kbps = kbps, .burst_bytes = 4096}});
  s.post({.opcode = SendOpcode::kWrite, .length = Script::kMemorySize});

  Time now{};
  while (!s.cq.poll()) {
    if (!s.host.wants_to_transmit()) s.host.device.expire(now = s.host.device.next_deadline());
    s.host.transmit(now);
  }
  const double bits = 8 * static_cast<double>(s.count(Counter::kSentBytes));
  CHECK(bits / std::chrono::duration<double, std::milli>{now}.count() == Approx(expected_kbps).epsilon(0.04));
}

}  // namespace
}  // namespace rocemu::test
