// Small messages from and to the same buffers. A buffer behaves alike however often it has been used.
#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/pages.hpp"
#include "tests/client/verbs/raw_client.hpp"

namespace rocemu::test {
namespace {

constexpr std::uint64_t kRounds = 100;

struct SmallSends {
  /// On return the send has completed at `a`, and `b` has yet to poll its CQE.
  void send(std::uint64_t round, std::size_t size) {
    fill_pattern(pair.a.bytes(0, size), round);
    REQUIRE(pair.b.post_receive(round, {pair.b.at(8, 64)}) == 0);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {pair.a.at(0, size)}) == 0);
    pair.a.expect(1);
  }
  void warm_up(std::size_t size = 8) {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      send(round, size);
      REQUIRE(pair.b.expect(round).byte_len == size);
      REQUIRE(has_pattern(pair.b.bytes(8, size), round));
    }
  }

  Pair pair{{.memory_size = 1024, .access = IBV_ACCESS_LOCAL_WRITE}};
};

TEST_CASE("Each small message arrives whole, and touches nothing beside it") {
  const std::size_t size = GENERATE(1U, 8U, 16U, 17U, 48U, 49U);
  SmallSends sends;
  sends.warm_up(size);
  CHECK((is_zero(sends.pair.b.bytes(0, 8)) && is_zero(sends.pair.b.bytes(8 + size, 100))));
}

TEST_CASE("A small message is in memory once its MR is deregistered, and is not written again") {
  SmallSends sends;
  sends.warm_up();
  End& b = sends.pair.b;
  sends.send(kRounds, 8);
  b.mr.reset();
  CHECK(has_pattern(b.bytes(8, 8), kRounds));
  b.word(8) = 0;
  b.expect(kRounds);
  CHECK((b.cq_is_empty() && b.word(8) == 0));
}

TEST_CASE("A small message that is never polled is not written as its QP goes, when its buffer may be gone") {
  SmallSends sends;
  sends.warm_up();
  End& b = sends.pair.b;
  sends.send(kRounds, 8);
  b.word(8) = 0;
  b.qp.reset();
  b.mr.reset();
  CHECK((b.cq_is_empty() && b.word(8) == 0));
}

TEST_CASE("A send buffer that changes before the device reads it sends the changed bytes, on every try") {
  SmallSends sends;
  Pair& pair = sends.pair;
  for (std::uint64_t round = 1; round <= kRounds; ++round) {
    REQUIRE(pair.b.post_receive(round, {pair.b.at(8, 8)}) == 0);
    {
      const PausedDaemon paused;
      pair.a.word(0) = 0;
      REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {pair.a.at(0, 8)}) == 0);
      pair.a.word(0) = round;
    }
    pair.a.expect(1);
    pair.b.expect(round);
    REQUIRE(pair.b.word(8) == round);
  }
}

TEST_CASE("A small message is in memory before its completion is polled, on every try") {
  SmallSends sends;
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    sends.send(round, 8);
    REQUIRE(has_pattern(sends.pair.b.bytes(8, 8), round));
    sends.pair.b.expect(round);
  }
}

TEST_CASE("A registered buffer that is unmapped gives an error completion, however often it was used") {
  const bool is_sender = GENERATE(true, false);
  const std::uint64_t uses = GENERATE(std::uint64_t{0}, kRounds);
  const SmallSends sends;
  const Pair& pair = sends.pair;
  const End& owner = is_sender ? pair.a : pair.b;
  const Pages pages{PROT_READ | PROT_WRITE};
  // The MR covers no whole page, so --map-private cannot keep its memory alive.
  const std::span<std::byte> buffer = pages.bytes().subspan(system_page, 8);
  const auto mr = register_memory(owner.pd.get(), buffer, IBV_ACCESS_LOCAL_WRITE);
  const ibv_sge sge{start_of(buffer), 8, mr->lkey};
  const auto post_both = [&] {
    REQUIRE(pair.b.post_receive(2, {is_sender ? pair.b.at(0, 8) : sge}) == 0);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {is_sender ? sge : pair.a.at(0, 8)}) == 0);
  };
  for (std::uint64_t round = 0; round < uses; ++round) {
    post_both();
    pair.a.expect(1);
    pair.b.expect(2);
  }

  REQUIRE(munmap(buffer.data(), system_page) == 0);
  post_both();
  pair.a.expect(1, is_sender ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_OP_ERR);
  if (!is_sender) pair.b.expect(2, IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("A small send from memory that was deregistered and unmapped fails with a completion") {
  const Pair pair;
  std::optional<Pages> pages{std::in_place, PROT_READ | PROT_WRITE};
  auto mr = register_memory(pair.a.pd.get(), pages->bytes());
  const ibv_sge source{start_of(pages->bytes()), 8, mr->lkey};
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {source}) == 0);
    pair.a.expect(1);
  }
  mr.reset();
  pages.reset();
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {source}) == 0);
  pair.a.expect(1, IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("A peer can read a small message back before its completion is polled") {
  SmallSends sends;
  sends.warm_up();
  Pair& pair = sends.pair;
  const auto exposed = register_memory(pair.b.pd.get(), pair.b.memory);
  sends.send(kRounds, 8);
  pair.a.word(0) = 0;
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(8), exposed->rkey, 8);
  CHECK(has_pattern(pair.a.bytes(0, 8), kRounds));
}

TEST_CASE("The keys of a small message are checked every time") {
  SmallSends sends;
  sends.warm_up();
  Pair& pair = sends.pair;
  const ibv_sge source = pair.a.at(0, 8);
  REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 64)}) == 0);
  const bool is_sender = GENERATE(true, false);
  (is_sender ? pair.a : pair.b).mr.reset();
  pair.a.word(0) = 0;
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {source}) == 0);
  pair.a.expect(1, is_sender ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_OP_ERR);
  CHECK(has_pattern(pair.b.bytes(8, 8), kRounds - 1));
}

TEST_CASE("A fenced send still waits for the read that fills its buffer") {
  SmallSends sends;
  sends.warm_up();
  Pair& pair = sends.pair;
  const auto exposed = register_memory(pair.b.pd.get(), pair.b.memory);
  pair.b.word(512) = 77;
  REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 64)}) == 0);
  ibv_sge word = pair.a.at(0, 8);
  ibv_send_wr send{
      .wr_id = 3, .sg_list = &word, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_FENCE};
  ibv_send_wr read{.next = &send, .opcode = IBV_WR_RDMA_READ};
  read.wr.rdma = {pair.b.address(512), exposed->rkey};
  REQUIRE(pair.a.post(read, {word}) == 0);
  pair.b.expect(2);
  CHECK(pair.b.word(8) == 77);
}

TEST_CASE("Small sends from an MR with an iova take their bytes from the registered address") {
  SmallSends sends;
  Pair& pair = sends.pair;
  const auto mr = own(ibv_reg_mr_iova(pair.a.pd.get(), pair.a.memory.data(), 64, 4096, 0), "ibv_reg_mr_iova");
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    pair.a.word(0) = round;
    REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 8)}) == 0);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {{4096, 8, mr->lkey}}) == 0);
    pair.a.expect(1);
    pair.b.expect(2);
    REQUIRE(pair.b.word(8) == round);
  }
}

}  // namespace

}  // namespace rocemu::test
