// Implicit on-demand MRs, and those of a dma-buf.
#include <sys/mman.h>

#include <fstream>

#include "emulator/os/shared_memory.hpp"
#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

Owned<ibv_mr> register_everything(const End& end, unsigned access = kAllAccess) {
  return own(ibv_reg_mr(end.pd.get(), nullptr, SIZE_MAX, access | IBV_ACCESS_ON_DEMAND), "ibv_reg_mr");
}

std::uint64_t address_of_bytes(const void* bytes) { return reinterpret_cast<std::uintptr_t>(bytes); }

TEST_CASE("An implicit MR reaches the heap, the stack and memory that is mapped later") {
  Pair pair;
  const Owned<ibv_mr> everything = register_everything(pair.b);
  std::array<std::byte, 5000> on_stack{};
  std::vector<std::byte> later(1U << 22U);
  for (const std::span<std::byte> target : {std::span<std::byte>{on_stack}, std::span{later}.last(5000)}) {
    fill_pattern(pair.a.bytes(0, target.size()), 8);
    pair.transfer(IBV_WR_RDMA_WRITE, address_of_bytes(target.data()), everything->rkey, target.size());
    CHECK(has_pattern(target, 8));
  }

  const Owned<ibv_mr> local = register_everything(pair.a, IBV_ACCESS_LOCAL_WRITE);
  fill_pattern(on_stack, 9);
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE),
                      {{address_of_bytes(on_stack.data()), 5000, local->lkey}}) == 0);
  pair.a.expect(1);
  CHECK(has_pattern(pair.b.bytes(0, 5000), 9));
}

TEST_CASE("An implicit MR gives no access where nothing is mapped, and the device carries on") {
  const Pair pair;
  const Owned<ibv_mr> everything = register_everything(pair.b);
  const std::uint64_t address = GENERATE(0UL, 1UL << 47U, 1UL << 63U, UINT64_MAX - 4096, UINT64_MAX - 4);
  pair.expect_denial(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), address, everything->rkey, 64);
  pair.reconnect();
  pair.deliver();
}

TEST_CASE("Pages of an implicit MR can be prefetched") {
  const End end{0, {}};
  const Owned<ibv_mr> everything = register_everything(end);
  const auto page = static_cast<std::uint32_t>(getpagesize());
  void* fresh = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ibv_sge sge{address_of_bytes(fresh), page, everything->lkey};
  const auto prefetch = [&] {
    return ibv_advise_mr(end.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &sge,
                         1);
  };
  REQUIRE(prefetch() == 0);
  unsigned char is_resident = 0;
  REQUIRE(mincore(fresh, page, &is_resident) == 0);
  CHECK((is_resident & 1U) == 1);
  munmap(fresh, page);
  sge.addr = 0;
  CHECK(prefetch() == EFAULT);
  CHECK(errno_of(ibv_reg_mr_iova2(end.pd.get(), nullptr, SIZE_MAX, 1, IBV_ACCESS_ON_DEMAND)) == EINVAL);
}

bool is_dma_buf_mapped() {
  std::ifstream maps{"/proc/self/maps"};
  return std::string{std::istreambuf_iterator<char>{maps}, {}}.find("test-dma-buf") != std::string::npos;
}

TEST_CASE("A memfd stands in for a dma-buf, from an offset and under an iova") {
  constexpr std::uint64_t kFileOffset = 0x10'0123;
  constexpr std::uint64_t kIova = 0x7000'0123;
  const std::size_t size = GENERATE(100U, 50'000U);
  Pair pair;
  os::UniqueFd file = os::create_sealed_memory("test-dma-buf", 1U << 21U);
  Owned<ibv_mr> mr = own(ibv_reg_dmabuf_mr(pair.b.pd.get(), kFileOffset, size, kIova, file.get(), kAllAccess),
                         "ibv_reg_dmabuf_mr");
  CHECK(std::pair{address_of_bytes(mr->addr), mr->length} == std::pair{kFileOffset, size});
  fill_pattern(pair.a.bytes(0, size), 4);
  pair.transfer(IBV_WR_RDMA_WRITE, kIova, mr->rkey, size);
  std::vector<std::byte> contents(size);
  REQUIRE(pread(file.get(), contents.data(), size, kFileOffset) == std::ssize(contents));
  CHECK(has_pattern(contents, 4));

  // The MR keeps the buffer, as it does on hardware.
  file.reset();
  fill_pattern(pair.a.bytes(0, size), 5);
  pair.transfer(IBV_WR_RDMA_READ, kIova, mr->rkey, size);
  CHECK(has_pattern(pair.a.bytes(0, size), 4));
  pair.expect_denial(IBV_WR_RDMA_WRITE, kIova + 1, mr->rkey, size);
  CHECK(ibv_rereg_mr(mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) == IBV_REREG_MR_ERR_INPUT);
  CHECK(is_dma_buf_mapped());
  mr.reset();
  CHECK_FALSE(is_dma_buf_mapped());
}

TEST_CASE("A dma-buf that cannot be registered as asked is refused") {
  const End end{0, {}};
  const os::UniqueFd file = os::create_sealed_memory("other", 8192);
  const auto refusal = [&](std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                           int access = 0) {
    return errno_of(ibv_reg_dmabuf_mr(end.pd.get(), offset, length, iova, fd, access));
  };
  CHECK(refusal(0, 8192, 0, file.get()) == 0);
  CHECK(refusal(0, 0, 0, -1) == EBADF);
  CHECK(refusal(0, 1, 0, 1 << 20) == EBADF);
  CHECK(refusal(1, 8192, 1, file.get()) == EINVAL);
  CHECK(refusal(0, 0, 0, file.get()) == EINVAL);
  CHECK(refusal(1, 1, 2, file.get()) == EINVAL);
  CHECK(refusal(0, 1, 0, file.get(), IBV_ACCESS_ON_DEMAND) == EINVAL);
  CHECK(refusal(0, 1, 0, file.get(), IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  CHECK(refusal(0, 1, 0, end.context->async_fd) == EINVAL);
  const os::UniqueFd read_only{
      open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), O_RDONLY | O_CLOEXEC)};
  CHECK(refusal(0, 1, 0, read_only.get(), IBV_ACCESS_REMOTE_READ) == 0);
  CHECK(refusal(0, 1, 0, read_only.get(), IBV_ACCESS_LOCAL_WRITE) == EINVAL);
}

}  // namespace
}  // namespace rocemu::test
