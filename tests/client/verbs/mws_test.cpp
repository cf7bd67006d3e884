// Memory windows, and keys that are invalidated.
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr std::size_t kWindowStart = 1024;
constexpr std::size_t kWindowSize = 512;

/// An MW over the memory of a pair's second end.
struct Mw {
  Mw(const End& owner, ibv_mw_type type)
      : end{owner}, window{own(ibv_alloc_mw(end.pd.get(), type), "ibv_alloc_mw")}, key{window->rkey} {}

  ibv_mw_bind_info usual(unsigned access = kRemoteAccess) const {
    return {.mr = end.mr.get(),
            .addr = end.address(kWindowStart),
            .length = kWindowSize,
            .mw_access_flags = access};
  }

  void bind(const ibv_mw_bind_info& info, ibv_wc_status status = IBV_WC_SUCCESS) {
    const std::uint32_t next = ibv_inc_rkey(key);
    if (window->type == IBV_MW_TYPE_1) {
      ibv_mw_bind request{.wr_id = 5, .send_flags = IBV_SEND_SIGNALED, .bind_info = info};
      REQUIRE(ibv_bind_mw(end.qp.get(), window.get(), &request) == 0);
      REQUIRE(window->rkey == next);
    } else {
      ibv_send_wr request{.wr_id = 5, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
      request.bind_mw = {.mw = window.get(), .rkey = next, .bind_info = info};
      REQUIRE(end.post(request) == 0);
    }
    const ibv_wc completion = end.expect(5, status);
    if (status != IBV_WC_SUCCESS) return;
    CHECK(completion.opcode == IBV_WC_BIND_MW);
    key = next;
  }

  const End& end;
  Owned<ibv_mw> window;
  std::uint32_t key;
};

void invalidate(const End& end, std::uint32_t key, ibv_wc_status status = IBV_WC_SUCCESS) {
  REQUIRE(end.post({.wr_id = 6,
                    .opcode = IBV_WR_LOCAL_INV,
                    .send_flags = IBV_SEND_SIGNALED,
                    .invalidate_rkey = key}) == 0);
  const ibv_wc completion = end.expect(6, status);
  CHECK((status != IBV_WC_SUCCESS || completion.opcode == IBV_WC_LOCAL_INV));
  CHECK(end.state() == (status == IBV_WC_SUCCESS ? IBV_QPS_RTS : IBV_QPS_ERR));
}

void post_send_with_invalidate(const Pair& pair, std::uint32_t key, std::size_t size = 0) {
  ibv_send_wr send = pair.request(IBV_WR_SEND_WITH_INV);
  send.invalidate_rkey = key;
  REQUIRE(pair.b.post_receive(2, {pair.b.at(4096, size)}) == 0);
  REQUIRE(pair.a.post(send, {pair.a.at(0, size)}) == 0);
}

TEST_CASE("A window gives rights that its region lacks, within its own range") {
  Pair pair{{.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND}};
  Mw window{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  const std::uint64_t start = pair.b.address(kWindowStart);
  const std::uint32_t unbound_key = window.key;
  window.bind(window.usual(IBV_ACCESS_REMOTE_WRITE));
  fill_pattern(pair.a.memory, 1);
  pair.transfer(IBV_WR_RDMA_WRITE, start, window.key, kWindowSize);
  CHECK(has_pattern(pair.b.bytes(kWindowStart, kWindowSize), 1));

  fill_pattern(pair.a.memory, 2);
  SECTION("before it") { pair.expect_denial(IBV_WR_RDMA_WRITE, start - 1, window.key, 2); }
  SECTION("past it") { pair.expect_denial(IBV_WR_RDMA_WRITE, start, window.key, kWindowSize + 1); }
  SECTION("another right") { pair.expect_denial(IBV_WR_RDMA_READ, start, window.key, 1); }
  SECTION("the key before") { pair.expect_denial(IBV_WR_RDMA_WRITE, start, unbound_key, 1); }
  SECTION("once it is gone") {
    window.window.reset();
    pair.expect_denial(IBV_WR_RDMA_WRITE, start, window.key, 1);
  }
  SECTION("as a local key") {
    REQUIRE(pair.b.post({.wr_id = 1, .opcode = IBV_WR_SEND}, {{start, 1, window.key}}) == 0);
    pair.b.expect(1, IBV_WC_LOC_PROT_ERR);
  }
}

TEST_CASE("A window that was never bound opens nothing") {
  const Pair pair;
  const Mw window{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  pair.expect_denial(IBV_WR_RDMA_READ, pair.b.address(), window.key, 1);
}

TEST_CASE("A bad bind fails its QP, and leaves the window free") {
  Pair pair;
  Mw window{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  const auto other_domain = own(ibv_alloc_pd(pair.b.context.get()), "ibv_alloc_pd");
  Owned<ibv_mr> mr;
  ibv_mw_bind_info info = window.usual();
  SECTION("the region takes no window") { mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess); }
  SECTION("the region is not writable") {
    mr = register_memory(pair.b.pd.get(), pair.b.memory, IBV_ACCESS_MW_BIND);
  }
  SECTION("the region is of another domain") {
    if (window.window->type == IBV_MW_TYPE_1) return;  // <infiniband/verbs.h> itself refuses that.
    mr = register_memory(other_domain.get(), pair.b.memory, pair.b.settings.access);
  }
  SECTION("the range is not in the region") { info.length = pair.b.memory.size(); }
  SECTION("the rights are no window's") { info.mw_access_flags |= IBV_ACCESS_ON_DEMAND; }
  if (mr) info.mr = mr.get();
  window.bind(info, IBV_WC_MW_BIND_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);
  CHECK_FALSE(pair.b.has_event());

  pair.reconnect();
  pair.expect_denial(IBV_WR_RDMA_READ, info.addr, ibv_inc_rkey(window.key), 1);
}

TEST_CASE("Each type of window is bound in its own way") {
  const Pair pair;
  const Mw first{pair.b, IBV_MW_TYPE_1};
  const Mw second{pair.b, IBV_MW_TYPE_2};
  ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
  request.bind_mw = {.mw = first.window.get(), .bind_info = first.usual()};
  ibv_mw_bind call{.bind_info = second.usual()};
  CHECK(pair.b.post(request) == EINVAL);
  CHECK(ibv_bind_mw(pair.b.qp.get(), second.window.get(), &call) == EINVAL);
  pair.deliver();
}

TEST_CASE("A region with a bound window can neither go nor change") {
  Pair pair;
  Mw window{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  window.bind(window.usual());
  CHECK(ibv_dereg_mr(pair.b.mr.get()) == EBUSY);
  CHECK(ibv_rereg_mr(pair.b.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) ==
        IBV_REREG_MR_ERR_CMD);
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kWindowStart), window.key, 1);
  window.window.reset();
  CHECK(ibv_dereg_mr(pair.b.mr.release()) == 0);
}

TEST_CASE("A window of type 1 moves when it is bound again, and is freed by an empty bind") {
  const Pair pair;
  Mw window{pair.b, IBV_MW_TYPE_1};
  window.bind(window.usual());
  const std::uint32_t old_key = window.key;
  ibv_mw_bind_info elsewhere = window.usual();
  elsewhere.addr = pair.b.address();
  window.bind(elsewhere);
  pair.reconnect();
  pair.transfer(IBV_WR_RDMA_READ, elsewhere.addr, window.key, kWindowSize);

  SECTION("the old key") { pair.expect_denial(IBV_WR_RDMA_READ, elsewhere.addr, old_key, 1); }
  SECTION("emptied") {
    window.bind({});
    pair.expect_denial(IBV_WR_RDMA_READ, elsewhere.addr, window.key, 1);
  }
  SECTION("it cannot be invalidated") { invalidate(pair.b, window.key, IBV_WC_MW_BIND_ERR); }
}

TEST_CASE("A window of type 2 belongs to its QP until it is invalidated") {
  Pair pair;
  Mw window{pair.b, IBV_MW_TYPE_2};
  window.bind(window.usual(kRemoteAccess | IBV_ACCESS_ZERO_BASED));
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, window.key, 8);
  CHECK(pair.b.word(kWindowStart + 8) == 1);

  SECTION("bound again") { window.bind(window.usual(), IBV_WC_MW_BIND_ERR); }
  SECTION("invalidated") {
    invalidate(pair.b, window.key);
    pair.expect_denial(IBV_WR_RDMA_READ, 0, window.key, 1);
    pair.reconnect();
    window.bind(window.usual());
    pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kWindowStart), window.key, 1);
  }
  SECTION("through another QP") {
    ibv_qp_init_attr init = pair.b.qp_init();
    const auto first = std::exchange(pair.b.qp, own(ibv_create_qp(pair.b.pd.get(), &init), "ibv_create_qp"));
    pair.reconnect();
    pair.expect_denial(IBV_WR_RDMA_READ, 0, window.key, 1);
    pair.reconnect();
    invalidate(pair.b, window.key, IBV_WC_MW_BIND_ERR);
  }
}

TEST_CASE("A send with invalidate delivers its data, names the key, and frees it", "[every-opcode]") {
  Pair pair{{.access = kAllAccess | IBV_ACCESS_MW_BIND}};
  const std::size_t size = GENERATE(0U, 5000U);
  Mw window{pair.b, IBV_MW_TYPE_2};
  window.bind(window.usual());
  const auto mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess | ROCEMUDV_ACCESS_INVALIDATE);
  const std::uint32_t key = GENERATE(false, true) ? mr->rkey : window.key;

  fill_pattern(pair.a.memory, 3);
  post_send_with_invalidate(pair, key, size);
  CHECK(pair.a.expect(1).opcode == IBV_WC_SEND);
  const ibv_wc received = pair.b.expect(2);
  CHECK(std::tuple{received.wc_flags, received.invalidated_rkey, received.byte_len} ==
        std::tuple{IBV_WC_WITH_INV, key, size});
  CHECK(has_pattern(pair.b.bytes(4096, size), 3));
  pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(kWindowStart), key, 1);
}

TEST_CASE("A send that names a key which cannot be invalidated fails both ends, and the key stays valid") {
  const Pair pair;
  Mw window{pair.b, IBV_MW_TYPE_1};
  window.bind(window.usual());
  const std::uint32_t key = GENERATE(false, true) ? pair.b.mr->rkey : window.key;
  post_send_with_invalidate(pair, key ^ GENERATE(0U, 0x100U));
  pair.a.expect(1, IBV_WC_REM_ACCESS_ERR);
  pair.b.expect(2, IBV_WC_MW_BIND_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);

  pair.reconnect();
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kWindowStart), key, 1);
}

TEST_CASE("A region that allows it is freed by an invalidation, and valid again once it is re-registered") {
  const Pair pair{{.access = kAllAccess | ROCEMUDV_ACCESS_INVALIDATE}};
  invalidate(pair.b, pair.b.mr->lkey);
  pair.expect_denial(IBV_WR_RDMA_READ, pair.b.address(), pair.b.mr->rkey, 1);
  pair.reconnect();
  REQUIRE(ibv_rereg_mr(pair.b.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess) == 0);
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(), pair.b.mr->rkey, 1);
  invalidate(pair.b, pair.b.mr->lkey, IBV_WC_MW_BIND_ERR);
}

TEST_CASE("UC binds windows too, and UD does not") {
  Pair pair{{.type = IBV_QPT_UC}};
  Mw window{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  window.bind(window.usual());
  fill_pattern(pair.a.memory, 4);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(kWindowStart), window.key, kWindowSize);
  pair.deliver();
  CHECK(has_pattern(pair.b.bytes(kWindowStart, kWindowSize), 4));
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND_WITH_INV)) == 0);
  pair.a.expect(1, IBV_WC_LOC_QP_OP_ERR);

  const Pair datagrams{{.type = IBV_QPT_UD}};
  const auto unbound = own(ibv_alloc_mw(datagrams.a.pd.get(), IBV_MW_TYPE_1), "ibv_alloc_mw");
  ibv_mw_bind bind{};
  CHECK(ibv_bind_mw(datagrams.a.qp.get(), unbound.get(), &bind) == EINVAL);
}

}  // namespace
}  // namespace rocemu::test
