// Invalidation, flush, atomic write, masked atomics and XRC, as they are on the wire.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

std::uint32_t invalidatable_key(Script& s) {
  return s.host.register_mr({0, 1024}, Host::kAllAccess | abi::Flags{abi::Access::kInvalidate}).key;
}

TEST_CASE("Only the last packet of a send with invalidate has the key") {
  Script s;
  s.post({.opcode = SendOpcode::kSendWithInvalidate, .length = kMtu + 1});
  s.post({.opcode = SendOpcode::kSendWithInvalidate});
  s.expect(kSendFirst, 100);
  CHECK(s.expect(kSendLastInvalidate, 101).ieth.rkey == Script::kImmediate);
  CHECK(s.expect(kSendOnlyInvalidate, 102).ieth.rkey == Script::kImmediate);
}

TEST_CASE("A duplicate send with invalidate does not invalidate again") {
  Script s;
  const abi::CreatedKey mr =
      s.host.register_mr({0, 8}, Host::kAllAccess | abi::Flags{abi::Access::kInvalidate});
  s.post_receive(1, {0, 8});
  const Frame send{.operation = kSendOnlyInvalidate, .psn = 100, .invalidated_key = mr.key};
  s.inject(send);
  s.expect_ack(100, 1);
  CHECK(s.expect_completion(1).immediate == mr.key);

  s.host.context.serve(abi::ReregisterMr{
      .mr = mr.handle, .replacement = {.pd = s.host.pd, .access = Host::kAllAccess, .length = 8}});
  s.inject(send);
  s.expect_ack(100, 1);
  s.inject({.operation = kWriteOnly, .psn = 101, .length = 8, .reth = {0, mr.key, 8}});
  s.expect_ack(101, 2);
}

TEST_CASE("A local invalidation waits for the WQEs before it, which may still need the key") {
  Script s;
  const std::uint32_t key = invalidatable_key(s);
  const std::uint32_t send = s.post({.length = 8, .lkey = key});
  const std::uint32_t invalidation =
      s.post_request({.opcode = SendOpcode::kLocalInvalidate, .immediate = key});
  const std::uint32_t late = s.post({.length = 8, .lkey = key});
  s.expect(kSendOnly, 100);
  s.expect_silence();
  s.advance(kAckTimeout);
  s.expect(kSendOnly, 100);
  s.inject_ack(100);
  s.expect_silence();
  s.expect_completion(send);
  CHECK(s.expect_completion(invalidation).opcode == abi::CqeOpcode::kLocalInvalidate);
  s.expect_completion(late, WcStatus::kLocalProtectionError);
}

TEST_CASE("A flush and an atomic write are answered like an empty read, and a duplicate stores nothing") {
  Script s;
  const Frame write{.operation = kAtomicWrite, .psn = 100, .length = 8, .reth = s.reth(8, 8)};
  const Frame flush{
      .operation = kFlush, .psn = 101, .reth = s.reth(0, 64), .feth = {.placement = wire::Feth::kGlobal}};
  s.inject_burst({write, flush});
  CHECK(s.expect(kReadResponseOnly, 100).payload.empty());
  CHECK(s.expect(kReadResponseOnly, 101).aeth.msn == 2);
  CHECK(s.host.memory.writes == std::vector<Range>{{8, 8}});

  s.set_word(8, 5);
  s.inject_burst({write, flush});
  s.expect_psns(100, 101);
  CHECK(s.word(8) == 5);
}

TEST_CASE("A malformed flush or atomic write is an invalid request") {
  Script s;
  Frame frame =
      GENERATE(Frame{.operation = kAtomicWrite, .length = 4, .reth = {.length = 4}},
               Frame{.operation = kAtomicWrite, .length = 8, .reth = {.length = 16}},
               Frame{.operation = kFlush, .reth = {.length = 8}, .feth = {.placement = 0}},
               Frame{.operation = kFlush, .reth = {.length = 8}, .feth = {.placement = 4}},
               Frame{.operation = kFlush, .reth = {.length = 8}, .feth = {.scope = 2, .placement = 1}},
               Frame{.operation = kFlush, .length = 4, .reth = {.length = 8}, .feth = {.placement = 1}});
  frame.psn = 100;
  frame.reth.rkey = s.mr.key;
  s.inject(frame);
  s.expect_nak(100, NakCode::kInvalidRequest);
  s.expect_events({EventType::kQpRequestError});
  CHECK(s.memory_is_untouched());
}

TEST_CASE("No ACK completes a flush or an atomic write") {
  Script s;
  const bool is_flush = GENERATE(true, false);
  const std::uint32_t tag = is_flush ? s.post_request({.opcode = SendOpcode::kFlush,
                                                       .flush = {.length = 64, .placement = 1, .scope = 0}})
                                     : s.post({.opcode = SendOpcode::kAtomicWrite, .length = 8});
  const wire::Operation operation = is_flush ? kFlush : kAtomicWrite;
  CHECK(s.expect(operation, 100).reth.length == (is_flush ? 64 : 8));
  s.inject_ack(100);
  s.expect_no_completion();
  s.expect(operation, 100);
  s.inject({.operation = kReadResponseOnly, .psn = 100});
  s.expect_completion(tag);
}

TEST_CASE("A duplicate masked atomic returns the saved value") {
  Script s;
  s.set_word(0, 0x01FF);
  const Frame add{.operation = kMaskedFetchAdd,
                  .psn = 100,
                  .atomic = {.rkey = s.mr.key, .swap_or_add = 1, .masks = {.swap_or_boundary = 0x80}}};
  for (int round = 0; round < 2; ++round) {
    s.inject(add);
    CHECK(s.expect(kAtomicAcknowledge, 100).atomic_ack.original == 0x01FF);
    CHECK(s.word(0) == 0x0100);
  }
}

TEST_CASE("Each XRC request names its SRQ, and no answer does") {
  Script sender{{.type = QpType::kXrcSend}};
  sender.post({.length = kMtu + 1});
  sender.post({.opcode = SendOpcode::kRead, .length = 1});
  for (const auto& [operation, psn] : {std::pair{kSendFirst, 100U}, {kSendLast, 101U}, {kReadRequest, 102U}})
    CHECK(sender.expect(operation, psn).xrceth.srq_number == raw(kPeerQpn));
  sender.inject({.operation = kSendOnly, .psn = 100});
  CHECK(sender.count(Counter::kDropQpState) == 1);

  Script receiver{{.type = QpType::kXrcReceive, .shared_receives = true}};
  receiver.inject({.operation = kSendOnly, .psn = 100});
  receiver.expect_nak(100, Syndrome::receiver_not_ready(12));
  receiver.post_receive(1, {0, 8});
  receiver.inject({.operation = kSendOnly, .psn = 100, .length = 8});
  receiver.expect_ack(100, 1);
  receiver.expect_completion(1);
}

TEST_CASE("An XRC message whose SRQ changes or goes in its middle is refused, and touches nothing more") {
  Script s{{.type = QpType::kXrcReceive, .shared_receives = true}};
  s.post_receive(1, {0, 1024});
  s.inject({.operation = kSendFirst, .psn = 100, .length = kMtu, .ack_request = false});
  Frame last{.operation = kSendLast, .psn = 101, .length = 8};
  SECTION("changes") { last.xrc_srq = s.host.create_srq(1, &s.cq).xrc_number; }
  SECTION("goes") { s.host.context.serve(abi::Destroy{abi::ObjectKind::kSrq, s.srq.value().handle}); }
  s.inject(last);
  s.expect_nak(101, NakCode::kRemoteAccessError);
  s.expect_events({EventType::kQpAccessError});
  CHECK(s.holds({kMtu, 8}, std::byte{}));
}

TEST_CASE("An XRC_RECV QP fails when its message overruns the CQ of the SRQ that it names") {
  Script s{{.type = QpType::kXrcReceive, .cq_depth = 1, .shared_receives = true}};
  s.post_receive(1, {0, 8});
  s.post_receive(2, {8, 8});
  s.inject({.operation = kSendOnly, .psn = 100, .length = 8});
  s.expect_events({});
  s.inject({.operation = kSendOnly, .psn = 101, .length = 8});
  s.expect_events({EventType::kCqError, EventType::kQpFatal});
  s.expect_state(QpState::kError);
}

TEST_CASE("An XRC_RECV QP does not acknowledge a message whose CQ another QP has overrun") {
  Script s{{.type = QpType::kXrcReceive, .cq_depth = 1, .shared_receives = true}};
  const Qp other = s.host.create_qp(QpType::kRc, s.cq, 4);
  s.host.bring_up(other, s.attributes());
  s.post_receive(1, {0, 512});
  s.inject({.operation = kSendFirst, .psn = 100, .length = 256, .ack_request = false});

  for (int count = 0; count < 3; ++count) s.host.post_send(other, {.opcode = SendOpcode::kSend}, {});
  s.host.move_to(other, QpState::kError);
  s.drain();
  REQUIRE(std::ranges::count(s.host.events, abi::Event{EventType::kCqError, s.cq.handle}) == 1);

  s.inject({.operation = kSendLast, .psn = 101, .length = 8});
  s.expect_silence();
  s.expect_state(QpState::kError);
}

}  // namespace
}  // namespace rocemu::test
