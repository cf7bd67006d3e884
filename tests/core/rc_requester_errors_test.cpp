// Each error at an RC requester gives the status that hardware gives, in order, and flushes the rest.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A fatal NAK completes earlier WQEs, fails its own even if unsignalled, and flushes the rest") {
  const auto [syndrome, status] =
      GENERATE(table<std::uint8_t, WcStatus>({{0x61, WcStatus::kRemoteInvalidRequest},
                                              {0x62, WcStatus::kRemoteAccessError},
                                              {0x63, WcStatus::kRemoteOperationError},
                                              {0x64, WcStatus::kBadResponse},
                                              {0x40, WcStatus::kBadResponse}}));
  Script s;
  s.post({});
  s.post({.opcode = GENERATE(SendOpcode::kWrite, SendOpcode::kRead), .length = 300, .flags = {}});
  s.post({.flags = {}});
  s.host.transmit({});
  s.inject_ack(102, Syndrome{syndrome});
  s.expect_completion(0);
  s.expect_completion(1, status);
  s.expect_completion(2, WcStatus::kFlushed);
  s.expect_state(QpState::kError);
  s.expect_events({});
  s.expect_silence(1h);
}

TEST_CASE("A bad WQE sends nothing, and fails only after the WQEs before it have completed") {
  Script s;
  SendWr bad{.length = 8};
  WcStatus status = WcStatus::kLocalProtectionError;
  SECTION("key") { bad.lkey = s.mr.key + 1; }
  SECTION("range") { bad.address = Script::kMemorySize - 7; }
  SECTION("memory that has been unmapped") { s.host.memory.unreachable = {7, 1}; }
  SECTION("more than 2 GiB") {
    bad.length = wire::kMaxMessageSize + 1;
    status = WcStatus::kLocalLengthError;
  }
  SECTION("an atomic of another size than 8") {
    bad = {.opcode = SendOpcode::kFetchAdd, .length = GENERATE(0U, 4U, 16U)};
    status = WcStatus::kLocalLengthError;
  }
  SECTION("an opcode that only a damaged ring can hold") {
    bad.opcode = SendOpcode{200};
    status = WcStatus::kLocalQpOperationError;
  }

  s.post({});
  s.post(bad);
  s.post({});
  s.expect(kSendOnly, 100);
  s.expect_silence();
  s.expect_no_completion();
  s.inject_ack(100);
  s.expect_completion(0);
  s.expect_completion(1, status);
  s.expect_completion(2, WcStatus::kFlushed);
  s.expect_silence(1h);
}

TEST_CASE("A read fails if the initiator depth is 0") {
  Script s{{.reads_and_atomics = 0}};
  s.post({.opcode = SendOpcode::kRead, .length = 8});
  s.expect_silence();
  s.expect_completion(0, WcStatus::kLocalQpOperationError);
  CHECK_THAT(s.host.last_failure, has_text("max_rd_atomic"));
}

TEST_CASE("The wrong kind of response is a bad response") {
  const auto [opcode, response] =
      GENERATE(table<SendOpcode, wire::Operation>({{SendOpcode::kSend, kReadResponseOnly},
                                                   {SendOpcode::kWrite, kAtomicAcknowledge},
                                                   {SendOpcode::kRead, kAtomicAcknowledge},
                                                   {SendOpcode::kRead, kReadResponseFirst},
                                                   {SendOpcode::kFetchAdd, kReadResponseOnly}}));
  Script s;
  s.post({.opcode = opcode, .length = 8});
  s.expect_psns(100, 100);
  s.inject({.operation = response, .psn = 100, .length = response == kAtomicAcknowledge ? 0U : 8U});
  s.expect_completion(0, WcStatus::kBadResponse);
  s.expect_state(QpState::kError);
  CHECK(s.memory_is_untouched());
}

TEST_CASE("A read response of the wrong size is a length error") {
  Script s;
  s.post({.opcode = SendOpcode::kRead, .length = 8});
  s.expect(kReadRequest, 100);
  s.inject({.operation = kReadResponseOnly, .psn = 100, .length = GENERATE(7U, 9U)});
  s.expect_completion(0, WcStatus::kLocalLengthError);
  CHECK(s.memory_is_untouched());
}

TEST_CASE("Local memory that is deregistered while a WQE is outstanding is never touched again") {
  Script s;
  const SendOpcode opcode = GENERATE(SendOpcode::kSend, SendOpcode::kRead, SendOpcode::kFetchAdd);
  s.post({.opcode = opcode, .length = opcode == SendOpcode::kRead ? 300U : 8U});
  s.expect_psns(100, 100);
  s.deregister();
  s.host.memory.forbidden = {0, Script::kMemorySize};

  if (opcode == SendOpcode::kSend) s.advance(kAckTimeout);
  if (opcode == SendOpcode::kRead) s.inject({.operation = kReadResponseFirst, .psn = 100, .length = kMtu});
  if (opcode == SendOpcode::kFetchAdd) s.inject({.operation = kAtomicAcknowledge, .psn = 100});
  s.expect_silence();
  s.expect_completion(0, WcStatus::kLocalProtectionError);
}

TEST_CASE("The lkey of a read or an atomic is checked only when the response arrives") {
  Script s;
  const bool reads = GENERATE(true, false);
  const bool is_unknown = GENERATE(true, false);
  const std::uint32_t tag = s.post({.opcode = reads ? SendOpcode::kRead : SendOpcode::kCompareSwap,
                                    .length = 8,
                                    .lkey = is_unknown ? s.mr.key + 1 : s.host.register_mr({0, 8}, {}).key});
  s.expect(reads ? kReadRequest : kCompareSwap, 100);
  s.expect_no_completion();
  SECTION("so a NAK from the peer comes first") {
    s.inject_ack(100, Syndrome::nak(NakCode::kRemoteAccessError));
    s.expect_completion(tag, WcStatus::kRemoteAccessError);
  }
  SECTION("and then fails the QP") {
    s.inject(
        {.operation = reads ? kReadResponseOnly : kAtomicAcknowledge, .psn = 100, .length = reads ? 8U : 0U});
    s.expect_completion(tag, WcStatus::kLocalProtectionError);
  }
  s.expect_state(QpState::kError);
  CHECK(s.memory_is_untouched());
}

}  // namespace
}  // namespace rocemu::test
