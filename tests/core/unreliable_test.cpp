// UC and UD.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A UC WQE completes once it is sent, and asks for no ACK") {
  Script s{{.type = QpType::kUc}};
  s.post({.opcode = SendOpcode::kWrite, .length = 80 * kMtu});
  s.post({.opcode = SendOpcode::kSendWithImmediate});
  s.expect(kWriteFirst, 100);
  s.expect_no_completion();
  s.expect_psns(101, 178);
  CHECK_FALSE(s.expect(kWriteLast, 179).bth.ack_request);
  s.expect(kSendOnlyImmediate, 180);
  s.expect_completion(0);
  s.expect_completion(1);
  s.expect_silence(1h);
}

TEST_CASE("UC drops a malformed message, and the next intact one arrives in the same receive") {
  const std::uint32_t psn = GENERATE(103U, 5U);
  Script s{{.type = QpType::kUc}};
  s.post_receive(1, {0, 1024});
  const Frame first{.operation = kSendFirst, .psn = 100, .length = kMtu};
  const Frame last{.operation = kSendLast, .psn = 102, .length = 9};
  SECTION("a packet of the wrong length") {
    s.inject_burst({first, {.operation = kSendMiddle, .psn = 101, .length = 8}, last});
  }
  SECTION("an opcode that UC lacks") {
    s.inject_burst({first, {.operation = kReadRequest, .psn = 101}, last});
  }
  s.expect_no_completion();

  s.inject_burst({{.operation = kSendFirst, .psn = psn, .length = kMtu},
                  {.operation = kSendLast, .psn = psn + 1, .length = 2}});
  CHECK(s.expect_completion(1).byte_length == kMtu + 2);
  CHECK(s.holds({0, kMtu}, payload_byte(psn)));
  s.expect_silence(1h);
  s.expect_events({});
}

TEST_CASE("UC drops a write with a bad key, and a send with no receive, and carries on") {
  Script s{{.type = QpType::kUc}};
  s.inject({.operation = kWriteOnly, .psn = 100, .length = 8, .reth = {0, s.mr.key + 1, 8}});
  s.inject({.operation = kSendOnly, .psn = 101, .length = 8});
  CHECK(s.memory_is_untouched());
  CHECK(s.count(Counter::kDropAccessDenied) == 1);
  CHECK(s.count(Counter::kDropNoReceive) == 1);
  s.inject({.operation = kWriteOnly, .psn = 102, .length = 8, .reth = s.reth(0, 8)});
  CHECK(s.holds({0, 8}, payload_byte(102)));
  s.expect_silence();
}

TEST_CASE("On UC and UD a message that is too large fails only its receive, and a bad receive fails the QP") {
  Script s{{.type = GENERATE(QpType::kUc, QpType::kUd)}};
  const std::uint32_t room = s.setup.type == QpType::kUd ? 48 : 8;
  s.post_receive(1, {0, room});
  s.post_receive(2, {0, room});
  s.post_receive(3, {0, room}, s.mr.key + 1);
  s.inject({.operation = kSendOnly, .psn = 100, .length = 9});
  s.expect_completion(1, WcStatus::kLocalLengthError);
  CHECK(s.memory_is_untouched());
  s.inject({.operation = kSendOnly, .psn = 101, .length = 8});
  s.expect_completion(2);
  s.inject({.operation = kSendOnly, .psn = 102, .length = 8});
  s.expect_completion(3, WcStatus::kLocalProtectionError);
  s.expect_state(QpState::kError);
  s.expect_silence();
}

TEST_CASE("A datagram arrives behind 40 bytes that end with its IP header, whatever its PSN") {
  Script s{{.type = QpType::kUd, .ipv6 = GENERATE(false, true)}};
  const std::size_t ip_size = s.setup.ipv6 ? 40 : 20;
  for (const std::uint32_t psn : {9000U, 3U, 3U}) {
    std::ranges::fill(s.host.memory.at({0, 64}), std::byte{0xFF});
    s.post_receive(psn, {0, 64});
    const std::vector<std::byte> frame =
        s.build({.operation = kSendOnlyImmediate, .psn = psn, .length = 5, .immediate = 8});
    s.inject_bytes(frame);

    const abi::Cqe completion = s.expect_completion(psn);
    CHECK(completion.byte_length == 45);
    CHECK(completion.flags == abi::Flags{abi::CqeFlag::kGrh, abi::CqeFlag::kImmediate});
    CHECK(completion.source_qpn == raw(kPeerQpn));
    CHECK(s.holds({0, 40 - ip_size}, std::byte{}));
    CHECK(std::ranges::equal(s.host.memory.at({40 - ip_size, ip_size}), Bytes{frame}.subspan(14, ip_size)));
    CHECK(s.holds({40, 5}, payload_byte(psn)));
  }
  s.expect_silence();
}

TEST_CASE("A datagram with the wrong Q_Key is dropped, and takes no receive") {
  Script s{{.type = QpType::kUd}};
  s.post_receive(1, {0, 64});
  s.inject({.operation = kSendOnly, .qkey = kQkey + 1});
  s.expect_no_completion();
  s.expect_silence();
  CHECK(s.host.context.serve(abi::QueryPort{}).qkey_violations == 1);
  s.inject({.operation = kSendOnly});
  s.expect_completion(1);
}

TEST_CASE("A datagram above the MTU is a local length error") {
  Script s{{.type = QpType::kUd}};
  s.post({.length = 4096});
  s.post({.length = 4097});
  CHECK(s.expect(kSendOnly, 100).payload.size() == 4096);
  s.expect_silence();
  s.expect_completion(0);
  s.expect_completion(1, WcStatus::kLocalLengthError);
}

}  // namespace
}  // namespace rocemu::test
