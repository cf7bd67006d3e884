// Re-registration, zero-based and null MRs, device memory, and parent domains.
#include <dlfcn.h>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

Owned<ibv_dm> allocate_device_memory(const End& end, std::size_t size) {
  ibv_alloc_dm_attr init{.length = size};
  return own(ibv_alloc_dm(end.context.get(), &init), "ibv_alloc_dm");
}

TEST_CASE("Re-registration changes the range, the rights or the PD, and a failed one changes nothing") {
  Pair pair;
  ibv_mr* mr = pair.b.mr.get();
  const std::uint32_t key = mr->rkey;
  CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE) ==
        IBV_REREG_MR_ERR_CMD);
  CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pair.b.memory.data(), SIZE_MAX / 4, 0) ==
        IBV_REREG_MR_ERR_CMD);
  CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pair.a.pd.get(), nullptr, 0, 0) == IBV_REREG_MR_ERR_CMD);
  // These are the ones that libibverbs finds by itself.
  CHECK(ibv_rereg_mr(mr, 1 << 10, nullptr, nullptr, 0, 0) == IBV_REREG_MR_ERR_INPUT);
  CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, nullptr, 1, 0) == IBV_REREG_MR_ERR_INPUT);
  CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, mr->pd, nullptr, 0, kAllAccess) == IBV_REREG_MR_ERR_INPUT);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), key, pair.b.memory.size());

  fill_pattern(pair.a.memory, 1);
  SECTION("the range") {
    REQUIRE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &pair.b.memory[100], 50, 0) == 0);
    pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(100), mr->rkey, 50);
    CHECK(has_pattern(pair.b.bytes(100, 50), 1));
    pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(), mr->rkey, 1);
  }
  SECTION("the rights") {
    REQUIRE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_READ) == 0);
    pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(), mr->rkey, 1);
  }
  SECTION("the PD") {
    const auto other = own(ibv_alloc_pd(pair.b.context.get()), "ibv_alloc_pd");
    REQUIRE(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other.get(), nullptr, 0, 0) == 0);
    CHECK(ibv_dealloc_pd(other.get()) == EBUSY);
    pair.expect_denial(IBV_WR_RDMA_WRITE, pair.b.address(), mr->rkey, 1);
    pair.b.mr.reset();
  }
}

TEST_CASE("A zero-based MR is addressed by offset") {
  Pair pair;
  const auto mr = register_memory(pair.b.pd.get(), pair.b.bytes(64, 256), kAllAccess | IBV_ACCESS_ZERO_BASED);
  fill_pattern(pair.a.memory, 1);
  pair.transfer(IBV_WR_RDMA_WRITE, 200, mr->rkey, 56);
  CHECK(has_pattern(pair.b.bytes(264, 56), 1));
  pair.expect_denial(IBV_WR_RDMA_WRITE, GENERATE(false, true) ? 256 : pair.b.address(64), mr->rkey, 1);
}

TEST_CASE("The null MR sends zeros and swallows what it receives, also for a peer") {
  Pair pair;
  const auto source = own(ibv_alloc_null_mr(pair.a.pd.get()), "ibv_alloc_null_mr");
  const auto sink = own(ibv_alloc_null_mr(pair.b.pd.get()), "ibv_alloc_null_mr");
  fill_pattern(pair.a.memory, 1);
  fill_pattern(pair.b.memory, 2);
  REQUIRE(pair.b.post_receive(2, {{pair.b.address(), 3000, sink->lkey}, pair.b.at(3000, 5000)}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND),
                      {pair.a.at(0, 3000), {pair.a.address(), 5000, source->lkey}}) == 0);
  pair.a.expect(1);
  CHECK(pair.b.expect(2).byte_len == 8000);
  CHECK(has_pattern(pair.b.bytes(0, 3000), 2));
  CHECK(is_zero(pair.b.bytes(3000, 5000)));
  CHECK(ibv_rereg_mr(sink.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAllAccess) ==
        IBV_REREG_MR_ERR_INPUT);
  pair.transfer(IBV_WR_RDMA_WRITE, pair.b.address(), sink->lkey, 3000);
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(), sink->lkey, 3000);
  CHECK((has_pattern(pair.b.bytes(0, 3000), 2) && is_zero(pair.a.bytes(0, 3000))));
  pair.expect_denial(IBV_WR_ATOMIC_FETCH_AND_ADD, pair.b.address(), sink->lkey, 8);
}

TEST_CASE("The null MR of one context serves another of its device, however often") {
  const Pair pair;
  const End other{0, {}};
  const auto null = own(ibv_alloc_null_mr(other.pd.get()), "ibv_alloc_null_mr");
  for (int count = 0; count < 200; ++count) {
    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {{0, 8, null->lkey}}) == 0);
    pair.a.expect(1);
  }
}

TEST_CASE("The null MR outlives its PD") {
  const Pair pair;
  auto pd = own(ibv_alloc_pd(pair.b.context.get()), "ibv_alloc_pd");
  auto null = own(ibv_alloc_null_mr(pd.get()), "ibv_alloc_null_mr");
  CHECK(ibv_dealloc_pd(pd.release()) == 0);
  pair.transfer(IBV_WR_RDMA_WRITE, 0, null->lkey, 64);
  CHECK(ibv_dereg_mr(null.release()) == 0);
}

TEST_CASE("ibv_reg_mr_ex registers by address, with an iova or without") {
  struct Attributes {
    std::size_t length;
    int access;
    std::uint64_t comp_mask, iova;
    void* addr;
    int fd;
    std::uint64_t fd_offset;
  };
  constexpr std::uint64_t kIova = 1;
  constexpr std::uint64_t kAddress = 2;
  constexpr std::uint64_t kFileAndOffset = 12;
  constexpr std::uint64_t kDmaHandle = 16;
  auto* const reg_mr_ex = reinterpret_cast<ibv_mr* (*)(ibv_pd*, Attributes*)>(
      dlvsym(RTLD_DEFAULT, "ibv_reg_mr_ex", "IBVERBS_1.15"));
  Pair pair;
  const auto register_with = [&](std::uint64_t mask) {
    Attributes init{
        .length = 64, .access = kAllAccess, .comp_mask = mask, .iova = 4096, .addr = &pair.b.memory[64]};
    return reg_mr_ex(pair.b.pd.get(), &init);
  };
  CHECK(errno_of(register_with(kIova)) == EINVAL);
  CHECK(errno_of(register_with(kAddress | kFileAndOffset | kIova)) == EINVAL);
  CHECK(errno_of(register_with(kFileAndOffset)) == EINVAL);
  CHECK(errno_of(register_with(kAddress | kDmaHandle)) == EOPNOTSUPP);

  const bool has_iova = GENERATE(false, true);
  const auto mr = own(register_with(kAddress | (has_iova ? kIova : 0)), "ibv_reg_mr_ex");
  fill_pattern(pair.a.memory, 1);
  pair.transfer(IBV_WR_RDMA_WRITE, has_iova ? 4096 : pair.b.address(64), mr->rkey, 64);
  CHECK(has_pattern(pair.b.bytes(64, 64), 1));
}

TEST_CASE("A peer reaches device memory through an MR of it") {
  Pair pair;
  const auto memory = allocate_device_memory(pair.b, 4096);
  const auto register_part = [&](std::uint64_t offset, std::size_t length, unsigned access) {
    return ibv_reg_dm_mr(pair.b.pd.get(), memory.get(), offset, length, access);
  };
  CHECK(errno_of(register_part(0, 4096, kAllAccess)) == EINVAL);
  CHECK(errno_of(register_part(4, 4096, kAllAccess | IBV_ACCESS_ZERO_BASED)) == EINVAL);
  const auto mr = own(register_part(1024, 2048, kAllAccess | IBV_ACCESS_ZERO_BASED), "ibv_reg_dm_mr");
  CHECK(ibv_free_dm(memory.get()) == EBUSY);

  std::vector<std::byte> copy(2048);
  fill_pattern(pair.a.memory, 1);
  pair.transfer(IBV_WR_RDMA_WRITE, 0, mr->rkey, 2048);
  REQUIRE(ibv_memcpy_from_dm(copy.data(), memory.get(), 1024, copy.size()) == 0);
  CHECK(has_pattern(copy, 1));
  fill_pattern(copy, 2);
  REQUIRE(ibv_memcpy_to_dm(memory.get(), 1024, copy.data(), copy.size()) == 0);
  pair.transfer(IBV_WR_RDMA_READ, 0, mr->rkey, 2048);
  CHECK(has_pattern(pair.a.bytes(0, 2048), 2));

  CHECK(ibv_memcpy_to_dm(memory.get(), 4092, copy.data(), 8) == EFAULT);
  CHECK(ibv_memcpy_to_dm(memory.get(), 2, copy.data(), 4) == EINVAL);
  pair.expect_denial(IBV_WR_RDMA_WRITE, 2048, mr->rkey, 1);
}

TEST_CASE("A parent domain has the protection of its base, and keeps its thread domain") {
  Pair pair;
  ibv_td_init_attr threads_init{};
  const auto threads = own(ibv_alloc_td(pair.b.context.get(), &threads_init), "ibv_alloc_td");
  ibv_parent_domain_init_attr init{.pd = pair.b.pd.get(), .td = threads.get()};
  const auto parent = own(ibv_alloc_parent_domain(pair.b.context.get(), &init), "ibv_alloc_parent_domain");
  CHECK(ibv_dealloc_td(threads.get()) == EBUSY);
  init.pd = parent.get();
  CHECK(errno_of(ibv_alloc_parent_domain(pair.b.context.get(), &init)) == EINVAL);

  const auto mr = register_memory(parent.get(), pair.b.memory);
  CHECK(ibv_dealloc_pd(parent.get()) == EBUSY);
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, pair.b.address(), mr->rkey, 8);
  ibv_qp_init_attr qp_init = pair.b.qp_init();
  pair.b.qp = own(ibv_create_qp(parent.get(), &qp_init), "ibv_create_qp");
  pair.reconnect();
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, pair.b.address(), pair.b.mr->rkey, 8);
  CHECK(pair.b.word(0) == 2);
  pair.b.qp.reset();
}

}  // namespace
}  // namespace rocemu::test
