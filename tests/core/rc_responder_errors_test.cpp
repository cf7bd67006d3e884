// Each error at an RC responder gives the NAK, the completion and the event that hardware gives.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

using abi::Access;

void expect_fatal(Script& s, std::uint32_t psn, NakCode code, std::initializer_list<EventType> events) {
  s.expect_nak(psn, code);
  s.expect_state(QpState::kError);
  s.expect_events(events);
  s.inject({.operation = kWriteOnly, .psn = psn});
  s.expect_silence();
}

Frame request_with(wire::Operation operation, std::uint64_t address, std::uint32_t key) {
  return {.operation = operation,
          .psn = 100,
          .length = operation == kWriteOnly ? 8U : 0U,
          .reth = {address, key, 8},
          .atomic = {address, key, 1}};
}

TEST_CASE("A bad key, PD, range or right gets a remote access NAK and touches nothing") {
  const auto [operation, right] =
      GENERATE(std::pair{kWriteOnly, Access::kRemoteWrite}, std::pair{kReadRequest, Access::kRemoteRead},
               std::pair{kFetchAdd, Access::kRemoteAtomic}, std::pair{kCompareSwap, Access::kRemoteAtomic});
  Script s;
  s.post_receive(1, {0, 8});
  s.host.memory.forbidden = {0, Script::kMemorySize};
  std::uint32_t key = s.host.register_mr({1024, 68}).key;
  std::uint64_t address = 1024;
  std::string reason = "not inside the region";

  SECTION("key") {
    key ^= 1U;
    reason = "no region has that key";
  }
  SECTION("PD") {
    s.host.pd = s.host.context.serve(abi::AllocPd{}).handle;
    key = s.host.register_mr({1024, 68}).key;
    reason = "another protection domain";
  }
  SECTION("below the range") { address = 1016; }
  SECTION("across its end") { address = 1088; }
  SECTION("around the address space") { address = ~7ULL; }
  SECTION("right") {
    key = s.host.register_mr({1024, 68}, Host::kAllAccess.without({right})).key;
    reason = "without that right";
  }

  s.inject(request_with(operation, address, key));
  expect_fatal(s, 100, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  s.expect_completion(1, WcStatus::kFlushed);
  CHECK_THAT(s.host.last_failure, has_text(reason));
}

TEST_CASE("A write whose end is outside the MR places not even its first packet") {
  Script s;
  s.inject(
      {.operation = kWriteFirst, .psn = 100, .length = kMtu, .reth = s.reth(Script::kMemorySize - 300, 301)});
  expect_fatal(s, 100, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  CHECK(s.memory_is_untouched());
}

TEST_CASE("A write with immediate and a bad key fails its receive") {
  Script s;
  s.post_receive(1, {0, 8});
  s.post_receive(2, {0, 8});
  s.inject({.operation = kWriteOnlyImmediate, .psn = 100, .length = 8, .reth = {0, s.mr.key + 1, 8}});
  expect_fatal(s, 100, NakCode::kRemoteAccessError, {});
  s.expect_completion(1, WcStatus::kLocalAccessError);
  s.expect_completion(2, WcStatus::kFlushed);
}

TEST_CASE("A send larger than the receive is an invalid request and a local length error") {
  Script s;
  s.post_receive(1, {0, 300});
  s.inject_burst({{.operation = kSendFirst, .psn = 100, .length = kMtu},
                  {.operation = kSendLast, .psn = 101, .length = 45}});
  expect_fatal(s, 101, NakCode::kInvalidRequest, {});
  s.expect_completion(1, WcStatus::kLocalLengthError);
  CHECK(s.holds({300, 16}, std::byte{}));
}

TEST_CASE("A receive with a bad key, range or right is a remote operational error") {
  Script s;
  SECTION("key") { s.post_receive(1, {0, 64}, s.mr.key + 1); }
  SECTION("range") { s.post_receive(1, {Script::kMemorySize - 7, 64}); }
  SECTION("right") { s.post_receive(1, {0, 64}, s.host.register_mr({0, 64}, {}).key); }
  s.inject({.operation = kSendOnly, .psn = 100, .length = 8});
  expect_fatal(s, 100, NakCode::kRemoteOperationalError, {});
  s.expect_completion(1, WcStatus::kLocalProtectionError);
  CHECK(s.memory_is_untouched());
}

TEST_CASE("A receive may reach past its MR, as long as its message does not") {
  Script s;
  s.post_receive(1, {Script::kMemorySize - kMtu - 8, 4096});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  const bool fits = GENERATE(true, false);
  s.inject({.operation = kSendLast, .psn = 101, .length = fits ? 8U : 9U});
  s.expect_completion(1, fits ? WcStatus::kSuccess : WcStatus::kLocalProtectionError);
  CHECK(s.holds({Script::kMemorySize - 8, 8}, fits ? payload_byte(101) : std::byte{}));
}

TEST_CASE("A message cannot start with its middle or end, nor with an opcode that the device lacks") {
  Script s;
  s.post_receive(1, {0, 1024});
  const wire::Operation operation =
      GENERATE(kSendMiddle, kSendLast, kWriteMiddle, kWriteLastImmediate, kSendLastInvalidate,
               wire::Operation{0x15}, wire::Operation{0x1F});
  s.inject({.operation = operation, .psn = 100, .length = kMtu});
  expect_fatal(s, 100, NakCode::kInvalidRequest, {EventType::kQpRequestError});
  s.expect_completion(1, WcStatus::kFlushed);
}

TEST_CASE("Nothing else may come in the middle of a message") {
  Script s;
  s.post_receive(1, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  const wire::Operation operation =
      GENERATE(kSendFirst, kSendOnly, kWriteMiddle, kWriteOnly, kReadRequest, kFetchAdd);
  s.inject({.operation = operation, .psn = 101, .length = operation < kReadRequest ? kMtu : 0});
  expect_fatal(s, 101, NakCode::kInvalidRequest, {EventType::kQpRequestError});
  s.expect_completion(1, WcStatus::kFlushed);
}

TEST_CASE("A packet of the wrong length is an invalid request") {
  Script s;
  const Frame first{
      .operation = kWriteFirst, .psn = 100, .length = kMtu, .ack_request = false, .reth = s.reth(0, 600)};
  const Frame middle{.operation = kWriteMiddle, .psn = 101, .length = kMtu, .ack_request = false};
  std::uint32_t psn = 100;
  SECTION("First below the MTU") {
    s.inject({.operation = kWriteFirst, .psn = psn, .length = 252, .reth = s.reth(0, 600)});
  }
  SECTION("First that is the whole message") {
    s.inject({.operation = kWriteFirst, .psn = psn, .length = kMtu, .reth = s.reth(0, kMtu)});
  }
  SECTION("Only above the MTU") { s.inject({.operation = kSendOnly, .psn = psn, .length = kMtu + 1}); }
  SECTION("Only unlike its RETH") {
    s.inject({.operation = kWriteOnly, .psn = psn, .length = 8, .reth = s.reth(0, GENERATE(7U, 9U))});
  }
  SECTION("a read request with data") {
    s.inject({.operation = kReadRequest, .psn = psn, .length = 4, .reth = s.reth(0, 8)});
  }
  SECTION("a read above 2 GiB") {
    s.inject({.operation = kReadRequest, .psn = psn, .reth = s.reth(0, 0x8000'0001)});
  }
  SECTION("Last too early") {
    s.inject_burst({first, {.operation = kWriteLast, .psn = psn = 101, .length = kMtu}});
  }
  SECTION("Middle too late") {
    s.inject_burst({first, middle, {.operation = kWriteMiddle, .psn = psn = 102, .length = kMtu}});
  }
  expect_fatal(s, psn, NakCode::kInvalidRequest, {EventType::kQpRequestError});
  CHECK(s.holds({std::uint64_t{psn - 100} * kMtu, 600}, std::byte{}));
}

TEST_CASE("A wrong length in the middle of a send fails the receive that is in use") {
  Script s;
  s.post_receive(1, {0, 1024});
  s.inject_burst({{.operation = kSendFirst, .psn = 100, .length = kMtu},
                  {.operation = kSendLast, .psn = 101, .length = 0}});
  expect_fatal(s, 101, NakCode::kInvalidRequest, {});
  s.expect_completion(1, WcStatus::kLocalLengthError);
}

TEST_CASE("An operation that the QP has not enabled is an invalid request") {
  const auto [operation, right] =
      GENERATE(std::pair{kWriteOnly, Access::kRemoteWrite}, std::pair{kReadRequest, Access::kRemoteRead},
               std::pair{kFetchAdd, Access::kRemoteAtomic});
  Script s{{.access = Host::kAllAccess.without({right})}};
  s.inject(request_with(operation, 0, s.mr.key));
  expect_fatal(s, 100, NakCode::kInvalidRequest, {EventType::kQpRequestError});
  CHECK(s.memory_is_untouched());
}

TEST_CASE("A misaligned atomic is an invalid request and an access error") {
  Script s;
  s.inject(request_with(GENERATE(kFetchAdd, kCompareSwap), 4, s.mr.key));
  expect_fatal(s, 100, NakCode::kInvalidRequest, {EventType::kQpAccessError});
  CHECK(s.memory_is_untouched());
}

TEST_CASE("One read too many is refused, after those within the limit are answered") {
  const auto limit = GENERATE(as<std::uint8_t>{}, 0, 1, 3);
  Script s{{.reads_and_atomics = limit}};
  for (std::uint32_t psn = 100; psn <= 100U + limit; ++psn)
    s.inject({.operation = kReadRequest, .psn = psn, .reth = s.reth(0, 8)});
  s.expect_psns(100, 99U + limit);
  expect_fatal(s, 100U + limit, NakCode::kInvalidRequest, {EventType::kQpAccessError});
}

TEST_CASE("When memory fails, the NAK names the first PSN that was not placed") {
  Script s;
  s.host.memory.unreachable = {300, 1};
  SECTION("in a write") {
    s.inject_burst({{.operation = kWriteFirst, .psn = 100, .length = kMtu, .reth = s.reth(0, 1000)},
                    {.operation = kWriteMiddle, .psn = 101, .length = kMtu},
                    {.operation = kWriteMiddle, .psn = 102, .length = kMtu}});
    expect_fatal(s, 101, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  }
  SECTION("in a send") {
    s.post_receive(1, {0, 1000});
    s.inject_burst({{.operation = kSendFirst, .psn = 100, .length = kMtu},
                    {.operation = kSendMiddle, .psn = 101, .length = kMtu},
                    {.operation = kSendLast, .psn = 102, .length = 1}});
    expect_fatal(s, 101, NakCode::kRemoteOperationalError, {});
    s.expect_completion(1, WcStatus::kLocalProtectionError);
  }
  SECTION("in a read") {
    s.inject({.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 1000)});
    s.expect(kReadResponseFirst, 100);
    expect_fatal(s, 101, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  }
  SECTION("in an atomic") {
    s.inject(request_with(kFetchAdd, 296, s.mr.key));
    expect_fatal(s, 100, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  }
}

TEST_CASE("The QP of a program that has just died answers nothing") {
  Script s;
  s.host.memory.has_exited = true;
  s.host.memory.unreachable = {0, Script::kMemorySize};
  s.inject(request_with(GENERATE(kWriteOnly, kReadRequest, kFetchAdd), 0, s.mr.key));
  s.expect_silence();
  s.expect_state(QpState::kError);
}

TEST_CASE("An MR that is deregistered in mid-message is never touched again") {
  Script s;
  const auto take_away = [&] {
    s.deregister();
    s.host.memory.forbidden = {0, Script::kMemorySize};
  };
  SECTION("by a write") {
    s.inject(
        {.operation = kWriteFirst, .psn = 100, .length = kMtu, .ack_request = false, .reth = s.reth(0, 300)});
    take_away();
    s.inject({.operation = kWriteLast, .psn = 101, .length = 44});
    expect_fatal(s, 101, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  }
  SECTION("by a read") {
    s.inject({.operation = kReadRequest, .psn = 100, .reth = s.reth(0, 100 * kMtu)});
    s.expect_psns(100, 163);
    take_away();
    expect_fatal(s, 164, NakCode::kRemoteAccessError, {EventType::kQpAccessError});
  }
}

}  // namespace
}  // namespace rocemu::test
