// Atomic write, the requests of rocemu/dv.h, and posting through ibv_wr_*.
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

Options flushable(ibv_qp_type type = IBV_QPT_RC) {
  return {.type = type,
          .link = {.access = kRemoteAccess | ROCEMUDV_ACCESS_FLUSH_GLOBAL},
          .access = kAllAccess | ROCEMUDV_ACCESS_FLUSH_GLOBAL};
}

rocemudv_send_wr flush_of(const Pair& pair, std::size_t offset, rocemudv_flush range) {
  return {.wr = pair.request(IBV_WR_RDMA_READ, offset), .opcode = ROCEMUDV_WR_FLUSH, .op = {.flush = range}};
}

void expect_invalid(const Pair& pair, ibv_event_type event) {
  pair.a.expect(1, IBV_WC_REM_INV_REQ_ERR);
  pair.b.expect_event(event);
  CHECK(std::pair{pair.a.state(), pair.b.state()} == std::pair{IBV_QPS_ERR, IBV_QPS_ERR});
  CHECK(is_zero(pair.b.memory));
}

TEST_CASE("The device says that it has the extensions") {
  CHECK(rocemudv_is_supported(open_device(0)->device) != 0);
  const ibv_device other{.name = "mlx5_0"};
  CHECK(rocemudv_is_supported(&other) == 0);
}

TEST_CASE("An atomic write stores eight aligned bytes", "[every-opcode]") {
  Pair pair{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_XRC_SEND)}};
  pair.a.word(0) = 0x0102'0304'0506'0708;
  REQUIRE(pair.a.post(pair.request(IBV_WR_ATOMIC_WRITE, 16), {pair.a.at(0, 8)}) == 0);
  CHECK(pair.a.expect(1).opcode == IBV_WC_ATOMIC_WRITE);
  CHECK(std::array{pair.b.word(8), pair.b.word(16), pair.b.word(24)} == std::array{0UL, pair.a.word(0), 0UL});
}

TEST_CASE("A bad atomic write stores nothing") {
  Pair pair;
  pair.a.word(0) = 1;
  SECTION("misaligned") {
    REQUIRE(pair.a.post(pair.request(IBV_WR_ATOMIC_WRITE, 4), {pair.a.at(0, 8)}) == 0);
    expect_invalid(pair, IBV_EVENT_QP_ACCESS_ERR);
  }
  SECTION("of another size") {
    pair.transfer(IBV_WR_ATOMIC_WRITE, pair.b.address(), pair.b.mr->rkey, GENERATE(4U, 16U),
                  IBV_WC_LOC_LEN_ERR);
    CHECK(is_zero(pair.b.memory));
  }
  SECTION("without the right") {
    const auto mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess ^ IBV_ACCESS_REMOTE_WRITE);
    pair.expect_denial(IBV_WR_ATOMIC_WRITE, pair.b.address(), mr->rkey, 8);
  }
}

TEST_CASE("A flush completes once the writes before it are in memory", "[every-opcode]") {
  Pair pair{flushable(GENERATE(IBV_QPT_RC, IBV_QPT_XRC_SEND))};
  const rocemudv_flush range =
      GENERATE(rocemudv_flush{3000, ROCEMUDV_FLUSH_GLOBAL, ROCEMUDV_FLUSH_RANGE},
               rocemudv_flush{UINT32_MAX / 2, ROCEMUDV_FLUSH_GLOBAL, ROCEMUDV_FLUSH_MR});
  fill_pattern(pair.a.memory, 1);
  ibv_send_wr write = pair.request(IBV_WR_RDMA_WRITE);
  write.send_flags = 0;
  REQUIRE(pair.a.post(write, {pair.a.at(0, 3000)}) == 0);
  REQUIRE(pair.a.post_extension(flush_of(pair, 0, range)) == 0);
  CHECK(static_cast<int>(pair.a.expect(1).opcode) == ROCEMUDV_WC_FLUSH);
  CHECK(has_pattern(pair.b.bytes(0, 3000), 1));
}

TEST_CASE("A flush needs its right in the QP and in the MR, and a range inside that") {
  Options options = flushable();
  rocemudv_flush range{.length = 8, .placement = ROCEMUDV_FLUSH_GLOBAL};
  bool is_denied = true;
  SECTION("the MR") { options.access = kAllAccess; }
  SECTION("the range") { range.length = UINT32_MAX / 2; }
  SECTION("the QP") {
    options.link.access = kRemoteAccess;
    is_denied = false;
  }
  SECTION("persistence") {
    range.placement = ROCEMUDV_FLUSH_PERSISTENT;
    is_denied = false;
  }
  const Pair pair{options};
  REQUIRE(pair.a.post_extension(flush_of(pair, 0, range)) == 0);
  if (!is_denied) return expect_invalid(pair, IBV_EVENT_QP_REQ_ERR);
  pair.a.expect(1, IBV_WC_REM_ACCESS_ERR);
  pair.b.expect_event(IBV_EVENT_QP_ACCESS_ERR);
}

TEST_CASE("Masked atomics touch only the bits and fields that they name", "[every-opcode]") {
  Pair pair{{.type = GENERATE(IBV_QPT_RC, IBV_QPT_XRC_SEND)}};
  const auto apply = [&](rocemudv_send_wr request, std::uint64_t first, std::uint64_t swap,
                         ibv_wc_opcode completion) {
    request.wr = pair.request(IBV_WR_ATOMIC_CMP_AND_SWP);
    request.wr.wr.atomic.compare_add = first;
    request.wr.wr.atomic.swap = swap;
    const std::uint64_t before = pair.b.word(0);
    REQUIRE(pair.a.post_extension(request, {pair.a.at(0, 8)}) == 0);
    CHECK(pair.a.expect(1).opcode == completion);
    CHECK(pair.a.word(0) == before);
    return pair.b.word(0);
  };
  const auto compare_swap = [&](std::uint64_t compare, std::uint64_t swap, rocemudv_cmp_swp_masks masks) {
    return apply({.opcode = ROCEMUDV_WR_MASKED_ATOMIC_CMP_AND_SWP, .op = {.masks = masks}}, compare, swap,
                 IBV_WC_COMP_SWAP);
  };
  const auto add = [&](std::uint64_t amount, std::uint64_t boundaries) {
    return apply({.opcode = ROCEMUDV_WR_MASKED_ATOMIC_FETCH_AND_ADD, .op = {.field_boundaries = boundaries}},
                 amount, 0, IBV_WC_FETCH_ADD);
  };
  pair.b.word(0) = 0x1122'3344'5566'7788;
  CHECK(compare_swap(0x89, UINT64_MAX, {.compare = 0xFF, .swap = UINT64_MAX}) == 0x1122'3344'5566'7788);
  CHECK(compare_swap(0xEE88, UINT64_MAX, {.compare = 0xFF, .swap = 0xFF00'0000'FFFF'0000}) ==
        0xFF22'3344'FFFF'7788);
  CHECK(compare_swap(5, UINT64_MAX, {.compare = 0, .swap = 0xFFFF}) == 0xFF22'3344'FFFF'FFFF);
  CHECK(add(0x0100'0001'0000'0001, 0x0000'0000'8000'0000) == 0x0022'3345'0000'0000);
  CHECK(add(0xFFFF'FFFF, 0) == 0x0022'3345'FFFF'FFFF);
  CHECK(add(1, 0) == 0x0022'3346'0000'0000);
}

TEST_CASE("A masked atomic needs alignment and the right, like a plain one") {
  Pair pair;
  const bool is_misaligned = GENERATE(false, true);
  const auto mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess ^ IBV_ACCESS_REMOTE_ATOMIC);
  rocemudv_send_wr request{
      .wr = pair.request(IBV_WR_ATOMIC_CMP_AND_SWP, is_misaligned ? 4 : 0),
      .opcode = GENERATE(ROCEMUDV_WR_MASKED_ATOMIC_CMP_AND_SWP, ROCEMUDV_WR_MASKED_ATOMIC_FETCH_AND_ADD),
      .op = {.masks = {.compare = 0, .swap = UINT64_MAX}}};
  request.wr.wr.atomic.compare_add = request.wr.wr.atomic.swap = 1;
  if (!is_misaligned) request.wr.wr.atomic.rkey = mr->rkey;
  REQUIRE(pair.a.post_extension(request, {pair.a.at(0, 8)}) == 0);
  pair.a.expect(1, is_misaligned ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR);
  pair.b.expect_event(IBV_EVENT_QP_ACCESS_ERR);
  CHECK(is_zero(pair.b.memory));
}

TEST_CASE("A read with invalidate frees its local key once the data is there, if the MR allows it") {
  const bool is_allowed = GENERATE(true, false);
  Pair pair{{.access = is_allowed ? kAllAccess | ROCEMUDV_ACCESS_INVALIDATE : kAllAccess}};
  fill_pattern(pair.b.memory, 1);
  const rocemudv_send_wr read{.wr = pair.request(IBV_WR_RDMA_READ), .opcode = ROCEMUDV_WR_RDMA_READ_WITH_INV};
  CHECK(pair.a.post_extension(read, {pair.a.at(0, 1), pair.a.at(1, 1)}) == EINVAL);
  REQUIRE(pair.a.post_extension(read, {pair.a.at(0, 5000)}) == 0);
  pair.a.expect(1, is_allowed ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR);
  CHECK(has_pattern(pair.a.bytes(0, 5000), 1));
  CHECK(pair.a.state() == (is_allowed ? IBV_QPS_RTS : IBV_QPS_ERR));

  pair.reconnect();
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), pair.b.mr->rkey, 1,
                is_allowed ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS);
}

TEST_CASE("Extensions that are unknown, malformed or not for the transport are refused when posted") {
  const Pair pair{flushable()};
  CHECK(pair.a.post_extension({.opcode = static_cast<rocemudv_wr_opcode>(7)}) == EINVAL);
  CHECK(pair.a.post_extension(flush_of(pair, 0, {.placement = 0})) == EINVAL);
  CHECK(pair.a.post_extension(flush_of(pair, 0, {.placement = ROCEMUDV_FLUSH_GLOBAL, .scope = 2})) == EINVAL);
  pair.deliver();
  const Pair unreliable{{.type = IBV_QPT_UC}};
  REQUIRE(unreliable.a.post_extension(flush_of(pair, 0, {.placement = ROCEMUDV_FLUSH_GLOBAL})) == 0);
  unreliable.a.expect(1, IBV_WC_LOC_QP_OP_ERR);
  unreliable.reconnect();
  REQUIRE(unreliable.a.post(unreliable.request(IBV_WR_ATOMIC_WRITE)) == 0);
  unreliable.a.expect(1, IBV_WC_LOC_QP_OP_ERR);
}

TEST_CASE("A batch is posted whole or not at all") {
  Pair pair{{.send_operations = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_WRITE}};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.a.qp.get());
  const auto add_write = [&](std::uint64_t id) {
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, pair.b.mr->rkey, pair.b.address(8 * id));
    ibv_wr_set_inline_data(qp, &id, sizeof id);
  };
  ibv_wr_start(qp);
  add_write(1);
  SECTION("aborted") { ibv_wr_abort(qp); }
  SECTION("an operation that was not asked for") {
    ibv_wr_send(qp);
    CHECK(ibv_wr_complete(qp) == EINVAL);
  }
  SECTION("more than the queue holds") {
    for (std::uint32_t count = 0; count < pair.a.settings.capacity.max_send_wr; ++count) add_write(1);
    CHECK(ibv_wr_complete(qp) == ENOMEM);
  }

  const std::uint64_t word = 77;
  ibv_wr_start(qp);
  add_write(2);
  qp->wr_id = 3;
  ibv_wr_atomic_write(qp, pair.b.mr->rkey, pair.b.address(24), &word);
  REQUIRE(ibv_wr_complete(qp) == 0);
  pair.a.expect(2);
  pair.a.expect(3);
  CHECK(std::array{pair.b.word(8), pair.b.word(16), pair.b.word(24)} == std::array{0UL, 2UL, word});
}

TEST_CASE("A program that was built with rdma-core 45 or later has ibv_wr_flush") {
  struct LaterQp {
    std::array<std::byte, offsetof(ibv_qp_ex, wr_atomic_write) + sizeof(void*)> earlier;
    void (*wr_flush)(ibv_qp_ex*, std::uint32_t, std::uint64_t, std::size_t, std::uint8_t, std::uint8_t);
  };
  Options options = flushable();
  options.send_operations = 1U << 11U;
  const Pair pair{options};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.a.qp.get());
  ibv_wr_start(qp);
  qp->wr_id = 1;
  qp->wr_flags = IBV_SEND_SIGNALED;
  reinterpret_cast<LaterQp*>(qp)->wr_flush(qp, pair.b.mr->rkey, pair.b.address(), 8, ROCEMUDV_FLUSH_GLOBAL,
                                           ROCEMUDV_FLUSH_RANGE);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(static_cast<int>(pair.a.expect(1).opcode) == ROCEMUDV_WC_FLUSH);
}

TEST_CASE("A QP has only the batch operations of its transport") {
  CHECK_THROWS_WITH((End{0, {.type = IBV_QPT_UD, .send_operations = IBV_QP_EX_WITH_RDMA_WRITE}}),
                    has_text("not supported"));
  CHECK(ibv_qp_to_qp_ex(End{0, {}}.qp.get()) == nullptr);
}

}  // namespace
}  // namespace rocemu::test
