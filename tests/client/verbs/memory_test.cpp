// MRs over every kind of memory, and the protection that they give.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <atomic>
#include <cstring>
#include <set>
#include <thread>
#include <tuple>

#include "emulator/os/unique_fd.hpp"
#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/pages.hpp"

namespace rocemu::test {
namespace {

const auto area_size = static_cast<std::uint32_t>(Pages::total_size);

os::UniqueFd temporary_file(off_t size) {
  std::string name = "/tmp/rocemu-test-XXXXXX";
  os::UniqueFd file{mkstemp(name.data())};
  unlink(name.c_str());
  REQUIRE(ftruncate(file.get(), size) == 0);
  return file;
}

void check_remote_access(Pair& pair, std::span<std::byte> memory) {
  const auto mr = register_memory(pair.b.pd.get(), memory);
  fill_pattern(pair.a.bytes(0, memory.size()), 1);
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(memory), mr->rkey, memory.size());
  CHECK(has_pattern(memory, 1));
  fill_pattern(memory, 2);
  pair.transfer(IBV_WR_RDMA_READ, start_of(memory), mr->rkey, memory.size());
  CHECK(has_pattern(pair.a.bytes(0, memory.size()), 2));
}

TEST_CASE("Any memory can be registered") {
  Pair pair;
  SECTION("a few unaligned bytes of the heap") { check_remote_access(pair, pair.b.bytes(3, 17)); }
  SECTION("the stack") {
    std::array<std::byte, 32768> local{};
    check_remote_access(pair, local);
  }
  SECTION("static data") {
    static std::array<std::byte, 32768> global{std::byte{1}};
    check_remote_access(pair, global);
  }
  SECTION("a shared anonymous mapping") {
    check_remote_access(pair, Pages{PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS}.bytes());
  }
  SECTION("a file") {
    const int flags = GENERATE(MAP_SHARED, MAP_PRIVATE);
    const os::UniqueFd file = temporary_file(area_size);
    check_remote_access(pair, Pages{PROT_READ | PROT_WRITE, flags, file.get()}.bytes());
    CHECK(has_pattern(Pages{PROT_READ, MAP_SHARED, file.get()}.bytes(), 2) == (flags == MAP_SHARED));
  }
  SECTION("a System V segment") {
    const int segment = shmget(IPC_PRIVATE, area_size, 0600);
    const std::unique_ptr<void, int (*)(const void*)> attached{shmat(segment, nullptr, 0), shmdt};
    REQUIRE(shmctl(segment, IPC_RMID, nullptr) == 0);
    check_remote_access(pair, {static_cast<std::byte*>(attached.get()), area_size});
  }
}

TEST_CASE("A buffer from the allocator of rdma-core 65 can be registered, within its bounds and its PD") {
  const auto verb = [](const char* name) { return dlvsym(RTLD_DEFAULT, name, "IBVERBS_1.17"); };
  const auto allocate = reinterpret_cast<std::byte* (*)(ibv_pd*, std::size_t, void**)>(verb("ibv_alloc_buf"));
  const auto register_part =
      reinterpret_cast<ibv_mr* (*)(ibv_pd*, void*, void*, std::size_t, unsigned)>(verb("ibv_reg_buf_mr"));
  Pair pair;
  void* handle = nullptr;
  std::byte* start = allocate(pair.b.pd.get(), 100, &handle);
  REQUIRE(start != nullptr);
  const std::unique_ptr<void, void (*)(void*)> buffer{
      handle, reinterpret_cast<void (*)(void*)>(verb("ibv_free_buf"))};

  CHECK(errno_of(register_part(pair.b.pd.get(), handle, start + 1, 100, kAllAccess)) == EINVAL);
  CHECK(errno_of(register_part(pair.a.pd.get(), handle, start, 100, kAllAccess)) == EINVAL);
  const std::span part{start + 1, 99};
  const auto mr =
      own(register_part(pair.b.pd.get(), handle, part.data(), part.size(), kAllAccess), "ibv_reg_buf_mr");
  fill_pattern(pair.a.bytes(0, part.size()), 5);
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(part), mr->rkey, part.size());
  CHECK(has_pattern(part, 5));
}

TEST_CASE("Overlapping MRs each keep their own rights") {
  Pair pair;
  const auto readable = register_memory(pair.b.pd.get(), pair.b.bytes(0, 100), IBV_ACCESS_REMOTE_READ);
  check_remote_access(pair, pair.b.bytes(50, 100));
  pair.transfer(IBV_WR_RDMA_READ, start_of(pair.b.memory) + 50, readable->rkey, 50);
  CHECK(has_pattern(pair.a.bytes(0, 50), 2));
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(pair.b.memory), readable->rkey, 1, IBV_WC_REM_ACCESS_ERR);

  const ibv_async_event event = pair.b.next_event();
  CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR);
  CHECK(event.element.qp == pair.b.qp.get());
  CHECK(pair.a.state() == IBV_QPS_ERR);
  CHECK(pair.b.state() == IBV_QPS_ERR);
}

TEST_CASE("An MR with an iova is addressed by it, and not by its real address") {
  Pair pair;
  const std::uint64_t iova = GENERATE(0ULL, 0xFFFF'FFFF'FFFF'FF00);
  const auto mr =
      own(ibv_reg_mr_iova(pair.b.pd.get(), &pair.b.memory[64], 256, iova, kAllAccess), "ibv_reg_mr_iova");
  fill_pattern(pair.a.bytes(0, 56), 3);
  pair.transfer(IBV_WR_RDMA_WRITE, iova + 200, mr->rkey, 56);
  CHECK(has_pattern(pair.b.bytes(264, 56), 3));
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(pair.b.bytes(64, 1)), mr->rkey, 1, IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("Registration fails where pinning would") {
  const End end{0, {}};
  const auto result = [&](std::span<std::byte> memory, unsigned access) {
    return errno_of(ibv_reg_mr(end.pd.get(), memory.data(), memory.size(), access));
  };
  const Pages read_only{PROT_READ};
  CHECK(result(read_only.bytes(), IBV_ACCESS_REMOTE_READ) == 0);
  CHECK(result(read_only.bytes(), IBV_ACCESS_LOCAL_WRITE) == EFAULT);
  CHECK(result(Pages{PROT_NONE}.bytes(), 0) == EFAULT);
  CHECK(result(Pages{PROT_READ, MAP_SHARED, temporary_file(1).get()}.bytes(), 0) == EFAULT);

  const Pages pages{PROT_READ | PROT_WRITE};
  CHECK(result(pages.bytes(), IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  CHECK(result(pages.bytes(), IBV_ACCESS_REMOTE_ATOMIC) == EINVAL);
  CHECK(result(pages.bytes(), 1U << 15U) == EINVAL);
  CHECK(result(pages.bytes(), kAllAccess | 1U << 9U) == EOPNOTSUPP);
  CHECK(result(pages.bytes(), kAllAccess | IBV_ACCESS_RELAXED_ORDERING) == 0);
  REQUIRE(munmap(&pages.bytes()[area_size / 2], system_page) == 0);
  CHECK(result(pages.bytes(), 0) == EFAULT);
}

TEST_CASE("Memory that is unmapped while registered gives an access error, unless it was moved") {
  const Pair pair;
  const Pages pages{PROT_READ | PROT_WRITE};
  const auto mr = register_memory(pair.b.pd.get(), pages.bytes());
  const bool is_moved = moved_among(pages.bytes()) == "11111111";
  REQUIRE(munmap(&pages.bytes()[area_size / 2], system_page) == 0);
  pair.transfer(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), start_of(pages.bytes()), mr->rkey, area_size,
                is_moved ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("Once deregistration or closing returns, a transfer in progress touches nothing more") {
  const bool closes_device = GENERATE(false, true);
  constexpr std::size_t kLong = std::size_t{128} << 20U;
  Pair pair{{.link = {.mtu = IBV_MTU_256, .timeout = 10}, .memory_size = kLong}};
  std::memset(pair.a.memory.data(), 1, kLong);
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {pair.a.at(0, kLong)}) == 0);
  while (std::atomic_ref{pair.b.memory[0]}.load() == std::byte{}) std::this_thread::yield();

  if (closes_device) {
    // Some programs rely on closing the device to free everything.
    std::ignore = std::tuple{pair.b.qp.release(), pair.b.cq.release(), pair.b.channel.release(),
                             pair.b.mr.release(), pair.b.pd.release()};
    pair.b.context.reset();
  } else {
    pair.b.mr.reset();
  }
  // The write is in order, so its front is found quickly enough to catch one that carries on.
  const auto front = [&] {
    return std::ranges::partition_point(pair.b.memory, [](std::byte b) { return b != std::byte{}; });
  };
  const auto reached = front();
  const ibv_wc_status status = await_completions(pair.a.cq.get(), 1).front().status;
  CHECK(front() == reached);
  const ibv_wc_status failure = closes_device ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_ACCESS_ERR;
  CHECK(status == (reached == pair.b.memory.end() ? IBV_WC_SUCCESS : failure));
}

TEST_CASE("An on-demand MR needs its pages only when they are used") {
  const Pair pair;
  const Pages pages{PROT_NONE};
  const auto mr = register_memory(pair.b.pd.get(), pages.bytes(), kAllAccess | IBV_ACCESS_ON_DEMAND);
  const std::uint64_t start = start_of(pages.bytes());
  REQUIRE(mmap(pages.bytes().data(), area_size, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, start, mr->rkey, 8);
  CHECK(pages.bytes()[0] == std::byte{1});

  // Unlike pinned pages, they follow the program's mappings.
  REQUIRE(madvise(pages.bytes().data(), area_size, MADV_DONTNEED) == 0);
  pair.transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, start, mr->rkey, 8);
  CHECK(pages.bytes()[0] == std::byte{1});
  REQUIRE(munmap(pages.bytes().data(), system_page) == 0);
  pair.expect_denial(IBV_WR_RDMA_WRITE, start, mr->rkey, 8);
}

TEST_CASE("Prefetching brings in the pages of an on-demand MR, and only of such a one") {
  const End end{0, {}};
  const Pages pages{PROT_READ | PROT_WRITE};
  const auto mr = register_memory(end.pd.get(), pages.bytes(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
  const auto read_only = register_memory(end.pd.get(), pages.bytes(), IBV_ACCESS_ON_DEMAND);
  const auto prefetch = [&](ibv_sge sge) {
    return ibv_advise_mr(end.pd.get(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &sge,
                         1);
  };
  const auto is_resident = [&] {
    unsigned char state = 0;
    return mincore(pages.bytes().data(), 1, &state) == 0 && (state & 1U) != 0;
  };
  const std::uint64_t start = start_of(pages.bytes());
  CHECK(prefetch({start, area_size + 1, mr->lkey}) == EFAULT);
  CHECK(prefetch({start, area_size, read_only->lkey}) == EPERM);
  CHECK(prefetch(end.at(0, 8)) == EINVAL);
  CHECK_FALSE(is_resident());
  CHECK(prefetch({start, area_size, mr->lkey}) == 0);
  CHECK(is_resident());
}

TEST_CASE("Remote keys follow no sequence") {
  End end{0, {}};
  std::vector<Owned<ibv_mr>> regions;
  std::set<std::uint32_t> steps;
  std::uint32_t varying_bits = 0;
  for (std::uint32_t previous = end.mr->rkey; regions.size() < 64; previous = regions.back()->rkey) {
    regions.push_back(register_memory(end.pd.get(), end.memory));
    steps.insert(regions.back()->rkey - previous);
    varying_bits |= regions.back()->rkey ^ previous;
  }
  CHECK(steps.size() > 60);
  CHECK(varying_bits == 0xFFFF'FFFF);
}

}  // namespace
}  // namespace rocemu::test
