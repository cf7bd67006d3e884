// Runs of one-packet messages share one memory access on every transport, and fail as they would one by one.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

/// A QP that has had its first request, which is never predicted. The next PSN that it expects is 101.
struct WarmScript : Script {
  explicit WarmScript(QpType type, std::uint32_t cq_depth = 512)
      : Script{{.type = type,
                .reads_and_atomics = 8,
                .cq_depth = cq_depth,
                .tuning = {.predicts = GENERATE(true, false)}}} {
    post_receive(0, {0, 64});
    inject({.operation = kSendOnly, .psn = 100});
    expect_completion(0);
    drain();
    host.memory.accesses = 0;
  }

  void expect_one_access_if_predicted() const {
    if (setup.tuning.predicts) CHECK(host.memory.accesses == 1);
  }
  Frame fetch_add(std::uint32_t psn, std::uint64_t address, std::optional<std::uint32_t> key = {}) const {
    return {.operation = kFetchAdd,
            .psn = psn,
            .atomic = {.address = address, .rkey = key.value_or(mr.key), .swap_or_add = 1}};
  }
  std::uint64_t expect_original(std::uint32_t psn) {
    return expect(kAtomicAcknowledge, psn).atomic_ack.original;
  }
};

TEST_CASE("The sends of a burst are placed together on each transport") {
  WarmScript s{GENERATE(QpType::kRc, QpType::kUc, QpType::kUd)};
  for (const std::uint32_t tag : {1U, 2U, 3U}) s.post_receive(tag, {tag * 1024UL, 1024});
  s.inject_burst({{.operation = kSendOnly, .psn = 101, .length = 8},
                  {.operation = kSendOnly, .psn = 102, .length = 8},
                  {.operation = kSendOnlyImmediate, .psn = 103, .length = 5}});
  const std::uint32_t grh = s.setup.type == QpType::kUd ? wire::kGrhSize : 0;
  for (const std::uint32_t tag : {1U, 2U, 3U}) {
    const std::uint32_t length = tag == 3 ? 5 : 8;
    CHECK(s.expect_completion(tag).byte_length == grh + length);
    CHECK(s.holds({(tag * 1024UL) + grh, length}, payload_byte(100 + tag)));
  }
  s.expect_one_access_if_predicted();
}

TEST_CASE("A UC write that cannot be placed costs no other write of its burst") {
  WarmScript s{QpType::kUc};
  s.host.memory.unreachable = {2048, 1};
  s.inject_burst({{.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(1024, 8)},
                  {.operation = kWriteOnly, .psn = 102, .length = 8, .reth = s.reth(2048, 8)},
                  {.operation = kWriteOnly, .psn = 103, .length = 8, .reth = s.reth(3072, 8)}});
  CHECK((s.holds({1024, 8}, payload_byte(101)) && s.holds({3072, 8}, payload_byte(103))));
  CHECK(std::pair{s.count(Counter::kWritesServed), s.count(Counter::kDropAccessDenied)} ==
        std::pair{2UL, 1UL});
}

TEST_CASE("A datagram that is too large for its receive fails only that one") {
  WarmScript s{QpType::kUd};
  for (const std::uint32_t tag : {1U, 2U, 3U}) s.post_receive(tag, {tag * 1024UL, tag == 2 ? 47U : 48U});
  s.inject_burst({{.operation = kSendOnly, .length = 8},
                  {.operation = kSendOnly, .length = 8},
                  {.operation = kSendOnly, .length = 8}});
  s.expect_completion(1);
  s.expect_completion(2, WcStatus::kLocalLengthError);
  s.expect_completion(3);
}

TEST_CASE("Datagrams that follow the one that overruns the CQ are not placed") {
  WarmScript s{QpType::kUd, 1};
  for (const std::uint32_t tag : {1U, 2U, 3U}) s.post_receive(tag, {tag * 1024UL, 64});
  s.inject_burst({{.operation = kSendOnly, .length = 8},
                  {.operation = kSendOnly, .length = 8},
                  {.operation = kSendOnly, .length = 8}});
  s.expect_state(QpState::kError);
  CHECK(s.holds({3072, 64}, std::byte{}));
}

TEST_CASE("A QP whose CQ another QP has overrun in the same burst stops at its first packet") {
  WarmScript s{QpType::kRc, 1};
  const Qp other = s.host.create_qp(QpType::kUc, s.cq, 4);
  s.host.bring_up(other, s.attributes());
  std::vector<std::vector<std::byte>> frames;
  for (const std::uint32_t psn : {100U, 101U}) {
    other.receives.post(psn, {});
    wire::TransportHeaders headers =
        s.headers_of({.operation = kSendOnly, .psn = psn, .service = wire::Service::kUc});
    headers.bth.dest_qp = other.qpn;
    std::vector<std::byte>& frame = frames.emplace_back(wire::kMaxFrameSize);
    frame.resize(wire::build_frame(frame, s.peer_route(), headers, {}).size());
  }
  for (const std::uint32_t psn : {101U, 102U})
    frames.push_back(
        s.build({.operation = kWriteOnly, .psn = psn, .length = 8, .reth = s.reth(psn * 8UL, 8)}));
  s.host.receive(std::vector<Bytes>(frames.begin(), frames.end()), {});
  s.expect_state(QpState::kError);
  CHECK(s.holds({102 * 8UL, 8}, std::byte{}));
}

TEST_CASE("The unreliable messages of a turn are read together, and stop at the first that cannot be") {
  Script s{{.type = GENERATE(QpType::kUc, QpType::kUd)}};
  const std::array tags{s.post({.length = 8, .address = 0}), s.post({.length = 8, .address = 1024}),
                        s.post({.length = 8, .address = 2048})};
  s.host.memory.unreachable = {1030, 1};
  CHECK(s.drain().size() == 1);
  CHECK(s.host.memory.accesses == 1);
  s.expect_completion(tags[0]);
  s.expect_completion(tags[1], WcStatus::kLocalProtectionError);
  s.expect_completion(tags[2], WcStatus::kFlushed);
}

TEST_CASE("The reads of a burst are served together, up to the first that cannot be") {
  WarmScript s{QpType::kRc};
  s.host.memory.unreachable = {2048, 1};
  s.inject_burst({{.operation = kReadRequest, .psn = 101, .reth = s.reth(1024, 8)},
                  {.operation = kReadRequest, .psn = 102, .reth = s.reth(2048 - kMtu, 2 * kMtu)},
                  {.operation = kReadRequest, .psn = 104, .reth = s.reth(3072, 8)}});
  s.expect(kReadResponseOnly, 101);
  s.expect(kReadResponseFirst, 102);
  s.expect_nak(103, NakCode::kRemoteAccessError);
  s.expect_silence();
  CHECK(s.host.memory.accesses == 1);
}

TEST_CASE("Responses to reads and atomics are placed together, up to the first that cannot be") {
  WarmScript s{QpType::kRc};
  const std::array tags{s.post({.opcode = SendOpcode::kRead, .length = 8, .address = 1024}),
                        s.post({.opcode = SendOpcode::kFetchAdd, .length = 8, .address = 2048}),
                        s.post({.opcode = SendOpcode::kRead, .length = 8, .address = 3072})};
  s.expect_psns(100, 102);
  const bool fails = GENERATE(false, true);
  if (fails) s.host.memory.unreachable = {2048, 1};
  s.inject_burst({{.operation = kReadResponseOnly, .psn = 100, .length = 8},
                  {.operation = kAtomicAcknowledge, .psn = 101, .original = 77},
                  {.operation = kReadResponseOnly, .psn = 102, .length = 8}});
  s.expect_completion(tags[0]);
  s.expect_completion(tags[1], fails ? WcStatus::kLocalProtectionError : WcStatus::kSuccess);
  s.expect_completion(tags[2], fails ? WcStatus::kFlushed : WcStatus::kSuccess);
  CHECK(s.word(2048) == (fails ? 0 : 77));
  CHECK(s.holds({3072, 8}, fails ? std::byte{} : payload_byte(102)));
  if (!fails) s.expect_one_access_if_predicted();
}

TEST_CASE("Atomics of one burst each see the result of those before them") {
  WarmScript s{QpType::kRc};
  const std::uint32_t other_key = s.host.register_mr({1024, 64}).key;
  s.inject_burst({s.fetch_add(101, 1024), s.fetch_add(102, 1024), s.fetch_add(103, 1032),
                  s.fetch_add(104, 1024), s.fetch_add(105, 1024, other_key), s.fetch_add(106, 1024 + 4096)});
  std::vector<std::uint64_t> found;
  for (std::uint32_t psn = 101; psn <= 106; ++psn) found.push_back(s.expect_original(psn));
  CHECK(found == std::vector<std::uint64_t>{0, 1, 0, 2, 3, 0});
  CHECK(std::array{s.word(1024), s.word(1032), s.word(1024 + 4096)} == std::array{4UL, 1UL, 1UL});
}

TEST_CASE("No atomic takes effect after one that fails, or beyond the responder's resources") {
  WarmScript s{QpType::kRc};
  SECTION("unreachable memory") {
    s.host.memory.unreachable = {2048, 1};
    s.inject_burst({s.fetch_add(101, 1024), s.fetch_add(102, 2048), s.fetch_add(103, 3072)});
    s.expect_original(101);
    s.expect_nak(102, NakCode::kRemoteAccessError);
    CHECK(std::pair{s.word(1024), s.word(3072)} == std::pair{1UL, 0UL});
  }
  SECTION("too many") {
    s.inject_burst({s.fetch_add(101, 64), s.fetch_add(102, 64), s.fetch_add(103, 64), s.fetch_add(104, 64),
                    s.fetch_add(105, 64), s.fetch_add(106, 64), s.fetch_add(107, 64), s.fetch_add(108, 64),
                    s.fetch_add(109, 64)});
    s.expect_psns(101, 108);
    s.expect_nak(109, NakCode::kInvalidRequest);
    CHECK(s.word(64) == 8);
  }
}

TEST_CASE("A packet with the headers of the one before it still has its ICRC and its key checked") {
  WarmScript s{QpType::kRc};
  const auto first = s.build({.operation = kWriteOnly, .psn = 101, .length = 8, .reth = s.reth(1024, 8)});
  const bool has_bad_key = GENERATE(false, true);
  auto second = s.build({.operation = kWriteOnly,
                         .psn = 102,
                         .length = 8,
                         .reth = {2048, s.mr.key + (has_bad_key ? 1 : 0), 8}});
  if (!has_bad_key) second.back() ^= std::byte{1};
  s.host.receive(std::array{Bytes{first}, Bytes{second}}, {});
  CHECK((s.holds({1024, 8}, payload_byte(101)) && s.holds({2048, 8}, std::byte{})));
  CHECK(s.count(has_bad_key ? Counter::kDropAccessDenied : Counter::kDropBadIcrc) == 1);
}

TEST_CASE("WQEs keep their SGEs and inline data while the SQ grows around them") {
  Script s;
  for (std::uint32_t index = 0; index < 20; ++index) {
    std::ranges::fill(s.host.memory.at({index * 64UL, 24}), payload_byte(index));
    s.post({.length = 24,
            .address = index * 64UL,
            .flags = index % 2 == 0 ? abi::Flags{abi::SendFlag::kInline} : abi::Flags<abi::SendFlag>{}});
    s.expect(kSendOnly, 100 + index);
    if (index == 2) s.inject_ack(100);
  }
  s.inject_ack(101, Syndrome::nak(NakCode::kSequenceError));
  for (std::uint32_t index = 1; index < 20; ++index)
    CHECK(s.expect(kSendOnly, 100 + index).payload == std::vector(24, payload_byte(index)));
}

}  // namespace
}  // namespace rocemu::test
