// Memory windows, and keys that are invalidated.
#include <tuple>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr std::size_t kMwStart = 1024;
constexpr std::size_t kMwSize = 512;

/// An MW over the memory of a pair's second end.
struct TestMw {
  TestMw(const End& owner, ibv_mw_type type)
      : end{owner}, object{own(ibv_alloc_mw(end.pd.get(), type), "ibv_alloc_mw")}, key{object->rkey} {}

  ibv_mw_bind_info usual(unsigned access = kRemoteAccess) const {
    return {.mr = end.mr.get(), .addr = end.address(kMwStart), .length = kMwSize, .mw_access_flags = access};
  }

  void bind(const ibv_mw_bind_info& info, ibv_wc_status status = IBV_WC_SUCCESS) {
    const std::uint32_t next = ibv_inc_rkey(key);
    if (object->type == IBV_MW_TYPE_1) {
      ibv_mw_bind request{.wr_id = 5, .send_flags = IBV_SEND_SIGNALED, .bind_info = info};
      REQUIRE(ibv_bind_mw(end.qp.get(), object.get(), &request) == 0);
      REQUIRE(object->rkey == next);
    } else {
      ibv_send_wr request{.wr_id = 5, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
      request.bind_mw = {.mw = object.get(), .rkey = next, .bind_info = info};
      REQUIRE(end.post(request) == 0);
    }
    const ibv_wc completion = end.expect(5, status);
    if (status != IBV_WC_SUCCESS) return;
    CHECK(completion.opcode == IBV_WC_BIND_MW);
    key = next;
  }

  const End& end;
  Owned<ibv_mw> object;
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

TEST_CASE("An MW gives rights that its MR lacks, within its own range") {
  Pair pair{{.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND}};
  TestMw mw{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  const std::uint64_t start = pair.b.address(kMwStart);
  const std::uint32_t unbound_key = mw.key;
  mw.bind(mw.usual(IBV_ACCESS_REMOTE_WRITE));
  fill_pattern(pair.a.memory, 1);
  pair.transfer(IBV_WR_RDMA_WRITE, start, mw.key, kMwSize);
  CHECK(has_pattern(pair.b.bytes(kMwStart, kMwSize), 1));

  fill_pattern(pair.a.memory, 2);
  SECTION("before it") { pair.expect_denial(IBV_WR_RDMA_WRITE, start - 1, mw.key, 2); }
  SECTION("past it") { pair.expect_denial(IBV_WR_RDMA_WRITE, start, mw.key, kMwSize + 1); }
  SECTION("another right") { pair.expect_denial(IBV_WR_RDMA_READ, start, mw.key, 1); }
  SECTION("the key before") { pair.expect_denial(IBV_WR_RDMA_WRITE, start, unbound_key, 1); }
  SECTION("once it is gone") {
    mw.object.reset();
    pair.expect_denial(IBV_WR_RDMA_WRITE, start, mw.key, 1);
  }
  SECTION("as a local key") {
    REQUIRE(pair.b.post({.wr_id = 1, .opcode = IBV_WR_SEND}, {{start, 1, mw.key}}) == 0);
    pair.b.expect(1, IBV_WC_LOC_PROT_ERR);
  }
}

TEST_CASE("An MW that was never bound opens nothing") {
  const Pair pair;
  const TestMw mw{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  pair.expect_denial(IBV_WR_RDMA_READ, pair.b.address(), mw.key, 1);
}

TEST_CASE("A bad bind fails its QP, and leaves the MW free") {
  Pair pair;
  TestMw mw{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  const auto other_domain = own(ibv_alloc_pd(pair.b.context.get()), "ibv_alloc_pd");
  Owned<ibv_mr> mr;
  ibv_mw_bind_info info = mw.usual();
  SECTION("the MR takes no MW") { mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess); }
  SECTION("the MR is not writable") {
    mr = register_memory(pair.b.pd.get(), pair.b.memory, IBV_ACCESS_MW_BIND);
  }
  SECTION("the MR is of another PD") {
    if (mw.object->type == IBV_MW_TYPE_1) return;  // <infiniband/verbs.h> itself refuses that.
    mr = register_memory(other_domain.get(), pair.b.memory, pair.b.settings.access);
  }
  SECTION("the range is not in the MR") { info.length = pair.b.memory.size(); }
  SECTION("the rights are no MW's") { info.mw_access_flags |= IBV_ACCESS_ON_DEMAND; }
  if (mr) info.mr = mr.get();
  mw.bind(info, IBV_WC_MW_BIND_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);
  CHECK_FALSE(pair.b.has_event());

  pair.reconnect();
  pair.expect_denial(IBV_WR_RDMA_READ, info.addr, ibv_inc_rkey(mw.key), 1);
}

TEST_CASE("Each type of MW is bound in its own way") {
  const Pair pair;
  const TestMw first{pair.b, IBV_MW_TYPE_1};
  const TestMw second{pair.b, IBV_MW_TYPE_2};
  ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
  request.bind_mw = {.mw = first.object.get(), .bind_info = first.usual()};
  ibv_mw_bind call{.bind_info = second.usual()};
  CHECK(pair.b.post(request) == EINVAL);
  CHECK(ibv_bind_mw(pair.b.qp.get(), second.object.get(), &call) == EINVAL);
  pair.deliver();
}

TEST_CASE("An MR with a bound MW can neither go nor change") {
  Pair pair;
  TestMw mw{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  mw.bind(mw.usual());
  CHECK(ibv_dereg_mr(pair.b.mr.get()) == EBUSY);
  CHECK(ibv_rereg_mr(pair.b.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) ==
        IBV_REREG_MR_ERR_CMD);
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kMwStart), mw.key, 1);
  mw.object.reset();
  CHECK(ibv_dereg_mr(pair.b.mr.release()) == 0);
}

TEST_CASE("An MW of type 1 moves when it is bound again, and is freed by an empty bind") {
  const Pair pair;
  TestMw mw{pair.b, IBV_MW_TYPE_1};
  mw.bind(mw.usual());
  const std::uint32_t old_key = mw.key;
  ibv_mw_bind_info elsewhere = mw.usual();
  elsewhere.addr = pair.b.address();
  mw.bind(elsewhere);
  pair.reconnect();
  pair.transfer(IBV_WR_RDMA_READ, elsewhere.addr, mw.key, kMwSize);

  SECTION("the old key") { pair.expect_denial(IBV_WR_RDMA_READ, elsewhere.addr, old_key, 1); }
  SECTION("emptied") {
    mw.bind({});
    pair.expect_denial(IBV_WR_RDMA_READ, elsewhere.addr, mw.key, 1);
  }
  SECTION("it cannot be invalidated") { invalidate(pair.b, mw.key, IBV_WC_MW_BIND_ERR); }
}

TEST_CASE("An MW of type 2 belongs to its QP until it is invalidated") {
  Pair pair;
  TestMw mw{pair.b, IBV_MW_TYPE_2};
  mw.bind(mw.usual(kRemoteAccess | IBV_ACCESS_ZERO_BASED));
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, mw.key, 8);
  CHECK(pair.b.word(kMwStart + 8) == 1);

  SECTION("bound again") { mw.bind(mw.usual(), IBV_WC_MW_BIND_ERR); }
  SECTION("invalidated") {
    invalidate(pair.b, mw.key);
    pair.expect_denial(IBV_WR_RDMA_READ, 0, mw.key, 1);
    pair.reconnect();
    mw.bind(mw.usual());
    pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kMwStart), mw.key, 1);
  }
  SECTION("through another QP") {
    ibv_qp_init_attr init = pair.b.qp_init();
    const auto first = std::exchange(pair.b.qp, own(ibv_create_qp(pair.b.pd.get(), &init), "ibv_create_qp"));
    pair.reconnect();
    pair.expect_denial(IBV_WR_RDMA_READ, 0, mw.key, 1);
    pair.reconnect();
    invalidate(pair.b, mw.key, IBV_WC_MW_BIND_ERR);
  }
}

TEST_CASE("A send with invalidate delivers its data, names the key, and frees it", "[every-opcode]") {
  Pair pair{{.access = kAllAccess | IBV_ACCESS_MW_BIND}};
  const std::size_t size = GENERATE(0U, 5000U);
  TestMw mw{pair.b, IBV_MW_TYPE_2};
  mw.bind(mw.usual());
  const auto mr = register_memory(pair.b.pd.get(), pair.b.memory, kAllAccess | ROCEMUDV_ACCESS_INVALIDATE);
  const std::uint32_t key = GENERATE(false, true) ? mr->rkey : mw.key;

  fill_pattern(pair.a.memory, 3);
  post_send_with_invalidate(pair, key, size);
  CHECK(pair.a.expect(1).opcode == IBV_WC_SEND);
  const ibv_wc received = pair.b.expect(2);
  CHECK(std::tuple{received.wc_flags, received.invalidated_rkey, received.byte_len} ==
        std::tuple{IBV_WC_WITH_INV, key, size});
  CHECK(has_pattern(pair.b.bytes(4096, size), 3));
  pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(kMwStart), key, 1);
}

TEST_CASE("A send that names a key which cannot be invalidated fails both ends, and the key stays valid") {
  const Pair pair;
  TestMw mw{pair.b, IBV_MW_TYPE_1};
  mw.bind(mw.usual());
  const std::uint32_t key = GENERATE(false, true) ? pair.b.mr->rkey : mw.key;
  post_send_with_invalidate(pair, key ^ GENERATE(0U, 0x100U));
  pair.a.expect(1, IBV_WC_REM_ACCESS_ERR);
  pair.b.expect(2, IBV_WC_MW_BIND_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);

  pair.reconnect();
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(kMwStart), key, 1);
}

TEST_CASE("An MR that allows it is freed by an invalidation, and valid again once it is re-registered") {
  const Pair pair{{.access = kAllAccess | ROCEMUDV_ACCESS_INVALIDATE}};
  invalidate(pair.b, pair.b.mr->lkey);
  pair.expect_denial(IBV_WR_RDMA_READ, pair.b.address(), pair.b.mr->rkey, 1);
  pair.reconnect();
  REQUIRE(ibv_rereg_mr(pair.b.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess) == 0);
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(), pair.b.mr->rkey, 1);
  invalidate(pair.b, pair.b.mr->lkey, IBV_WC_MW_BIND_ERR);
}

TEST_CASE("UC binds MWs too, and UD does not") {
  Pair pair{{.type = IBV_QPT_UC}};
  TestMw mw{pair.b, GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2)};
  mw.bind(mw.usual());
  fill_pattern(pair.a.memory, 4);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(kMwStart), mw.key, kMwSize);
  pair.deliver();
  CHECK(has_pattern(pair.b.bytes(kMwStart, kMwSize), 4));
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND_WITH_INV)) == 0);
  pair.a.expect(1, IBV_WC_LOC_QP_OP_ERR);

  const Pair datagrams{{.type = IBV_QPT_UD}};
  const auto unbound = own(ibv_alloc_mw(datagrams.a.pd.get(), IBV_MW_TYPE_1), "ibv_alloc_mw");
  ibv_mw_bind bind{};
  CHECK(ibv_bind_mw(datagrams.a.qp.get(), unbound.get(), &bind) == EINVAL);
}

}  // namespace
}  // namespace rocemu::test
