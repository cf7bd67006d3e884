// MRs whose pages the daemon maps: those that a program shares, and with --map-private its private ones.
#include "tests/client/verbs/pages.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <atomic>
#include <stop_token>
#include <thread>

#include "emulator/os/map_limit.hpp"
#include "emulator/os/unique_fd.hpp"
#include "tests/client/verbs/fixture.hpp"
#include "tests/support/children.hpp"

namespace rocemu::test {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

std::size_t number_from_status(const std::string& filter) {
  const std::string command = "/proc/" + std::to_string(daemon_pid()) + "/exe status --json | " + filter;
  // NOLINTNEXTLINE(bugprone-command-processor): it is the public way to ask.
  const std::unique_ptr<FILE, int (*)(FILE*)> status{popen(command.c_str(), "r"), pclose};
  std::array<char, 32> line{};
  REQUIRE(std::fgets(line.data(), line.size(), status.get()) != nullptr);
  return std::stoul(line.data());
}

/// Counts the mapped MRs of all the daemon's clients.
std::size_t mrs_mapped_by_daemon() {
  return number_from_status(R"(awk '/"mapped_regions"/ { sum += $2 } END { print sum }')");
}

bool daemon_has_direct_access() { return number_from_status("grep -c process_vm") > 0; }

bool can_hold_threads() {
  return os::UniqueFd{static_cast<int>(syscall(SYS_userfaultfd, 0))} || access("/dev/userfaultfd", W_OK) == 0;
}

void check_transfers(Pair& pair, const ibv_mr& mr, std::span<std::byte> memory) {
  fill_pattern(pair.a.bytes(0, memory.size()), 1);
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(memory), mr.rkey, memory.size());
  CHECK(has_pattern(memory, 1));
  fill_pattern(memory, 2);
  pair.transfer(IBV_WR_RDMA_READ, start_of(memory), mr.rkey, memory.size());
  CHECK(has_pattern(pair.a.bytes(0, memory.size()), 2));
}

os::UniqueFd memory_file() {
  os::UniqueFd file{memfd_create("test", MFD_CLOEXEC)};
  REQUIRE(ftruncate(file.get(), static_cast<off_t>(Pages::total_size)) == 0);
  return file;
}

TEST_CASE("The daemon maps memory that is shared already, until it is deregistered", "[pages]") {
  Pair pair;
  const std::size_t before = mrs_mapped_by_daemon();
  const os::UniqueFd file = memory_file();
  const Pages pages{kReadWrite, MAP_SHARED, file.get()};
  const std::span part = pages.bytes().subspan(system_page + 5, 3 * system_page);
  auto mr = register_memory(pair.b.pd.get(), part);
  CHECK(mrs_mapped_by_daemon() == before + 1);
  check_transfers(pair, *mr, part);
  CHECK((is_zero(pages.bytes().first(system_page + 5)) &&
         is_zero(pages.bytes().subspan((4 * system_page) + 5))));
  mr.reset();
  CHECK(mrs_mapped_by_daemon() == before);
}

TEST_CASE("A named file in memory is mapped, and keeps its program's locks", "[pages]") {
  Pair pair;
  const std::size_t before = mrs_mapped_by_daemon();
  const std::string name = "/rocemu-test-" + std::to_string(getpid());
  const std::unique_ptr<const char, int (*)(const char*)> remover{name.c_str(), shm_unlink};
  os::UniqueFd file{shm_open(name.c_str(), O_CREAT | O_RDWR, 0600)};
  REQUIRE(ftruncate(file.get(), static_cast<off_t>(Pages::total_size)) == 0);
  const Pages pages{kReadWrite, MAP_SHARED, file.get()};
  // A read-only descriptor is of no use to the daemon.
  file = os::UniqueFd{shm_open(name.c_str(), O_RDONLY, 0)};
  flock lock{.l_type = F_RDLCK};
  REQUIRE(fcntl(file.get(), F_SETLK, &lock) == 0);

  const auto mr = register_memory(pair.b.pd.get(), pages.bytes());
  check_transfers(pair, *mr, pages.bytes());
  CHECK(mrs_mapped_by_daemon() == before + (daemon_has_direct_access() ? 1 : 0));
  lock = {.l_type = F_WRLCK};
  CHECK((fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_RDLCK));
}

TEST_CASE("A file that is cut short under the daemon's mapping gives an access error", "[pages]") {
  Pair pair;
  const os::UniqueFd file = memory_file();
  const Pages pages{kReadWrite, MAP_SHARED, file.get()};
  const auto mr = register_memory(pair.b.pd.get(), pages.bytes());
  check_transfers(pair, *mr, pages.bytes());
  REQUIRE(ftruncate(file.get(), GENERATE(0, 8192)) == 0);
  pair.transfer(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ), start_of(pages.bytes()), mr->rkey,
                Pages::total_size, IBV_WC_REM_ACCESS_ERR);
  Pair{}.deliver();
}

TEST_CASE("Whole pages are moved and moved back, and their neighbours are left alone", "[.map-private]") {
  Pair pair;
  const std::size_t before = mrs_mapped_by_daemon();
  const Pages pages{kReadWrite};
  fill_pattern(pages.bytes(), 7);
  const std::vector original(pages.bytes().begin(), pages.bytes().end());
  const std::span part = pages.bytes().subspan(100, 5 * system_page);
  auto mr = register_memory(pair.b.pd.get(), part);
  CHECK(has_pattern(pages.bytes(), 7));
  CHECK(mrs_mapped_by_daemon() == before + 1);
  CHECK(moved_among(pages.bytes()) == "01111000");

  check_transfers(pair, *mr, part);
  mr.reset();
  CHECK(moved_among(pages.bytes()) == "00000000");
  CHECK(has_pattern(part, 2));
  CHECK(std::ranges::equal(pages.bytes().first(100), std::span{original}.first(100)));
  CHECK(std::ranges::equal(pages.bytes().last((3 * system_page) - 100),
                           std::span{original}.last((3 * system_page) - 100)));
  REQUIRE(madvise(pages.bytes().data(), Pages::total_size, MADV_DONTNEED) == 0);
  CHECK(is_zero(pages.bytes()));
}

TEST_CASE("Overlapping MRs see the same bytes, whichever goes first", "[.map-private]") {
  Pair pair;
  const Pages pages{kReadWrite};
  std::array parts{pages.bytes().first(5 * system_page), pages.bytes().subspan(3 * system_page)};
  std::array regions{register_memory(pair.b.pd.get(), parts[0]), register_memory(pair.b.pd.get(), parts[1])};
  CHECK(moved_among(pages.bytes()) == "11111000");
  for (const std::size_t each : {0U, 1U}) check_transfers(pair, *regions.at(each), parts.at(each));

  const std::size_t kept = GENERATE(0U, 1U);
  regions.at(1 - kept).reset();
  CHECK(moved_among(pages.bytes()) == (kept == 0 ? "11111000" : "00011000"));
  check_transfers(pair, *regions.at(kept), parts.at(kept));
  regions.at(kept).reset();
  CHECK(moved_among(pages.bytes()) == "00000000");
}

TEST_CASE("Pages that a small MR is in are not moved under it", "[.map-private]") {
  const End end{0, {}};
  const Pages pages{kReadWrite};
  const auto small = register_memory(end.pd.get(), pages.bytes().subspan(system_page + 8, 8));
  const auto large = register_memory(end.pd.get(), pages.bytes());
  CHECK(moved_among(pages.bytes()) == "00000000");
}

TEST_CASE("Another thread loses no write while its pages are moved, whether it stores or reads a file",
          "[.map-private]") {
  const End end{0, {}};
  const Pages pages{kReadWrite};
  const std::span words{reinterpret_cast<volatile std::uint64_t*>(pages.bytes().data()),
                        Pages::total_size / 8};
  const os::UniqueFd file = memory_file();
  std::atomic<std::uint64_t> rounds = 0;
  std::uint64_t lost = 0;
  std::jthread writer{[&](const std::stop_token& stop) {
    for (std::uint64_t round = 1; !stop.stop_requested(); rounds = round++) {
      for (std::size_t index = 0; index < words.size(); index += 256) words[index] = words[index] + 1;
      const bool has_read =
          pwrite(file.get(), &round, 8, 0) == 8 && pread(file.get(), &pages.bytes()[8], 8, 0) == 8;
      if (!has_read || words[1] != round) ++lost;
    }
  }};
  while (rounds == 0) std::this_thread::yield();
  for (int count = 0; count < 200; ++count) {
    const auto mr = register_memory(end.pd.get(), pages.bytes());
    if (count == 0) CHECK(moved_among(pages.bytes()) == (can_hold_threads() ? "11111111" : "00000000"));
  }
  writer = {};
  for (std::size_t index = 0; index < words.size(); index += 256) lost += rounds - words[index];
  CHECK(lost == 0);
}

TEST_CASE("A forked child has its own copy of moved pages, and the parent keeps its MR", "[.map-private]") {
  Pair pair;
  const Pages pages{kReadWrite};
  const auto mr = register_memory(pair.b.pd.get(), pages.bytes());
  REQUIRE(moved_among(pages.bytes()) == "11111111");
  fill_pattern(pages.bytes(), 3);
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  os::UniqueFd go{ends[1]};
  const os::UniqueFd wait{ends[0]};
  const pid_t child = start_child([&] {
    go.reset();
    char none = 0;
    const bool is_unchanged = read(wait.get(), &none, 1) == 0 && has_pattern(pages.bytes(), 3);
    fill_pattern(pages.bytes(), 4);
    return is_unchanged;
  });
  check_transfers(pair, *mr, pages.bytes());
  go.reset();
  CHECK(status_of(child) == 0);
  CHECK(has_pattern(pages.bytes(), 2));
}

TEST_CASE("Memory can grow while it is registered", "[.map-private]") {
  const End end{0, {}};
  constexpr std::size_t kLarger = 64 << 20;
  SECTION("by realloc") {
    const std::size_t size = GENERATE(10 * system_page, 40'000'000UL);
    std::unique_ptr<void, void (*)(void*)> block{std::malloc(size), std::free};
    const auto bytes = [&](std::size_t count) {
      return std::span{static_cast<std::byte*>(block.get()), count};
    };
    fill_pattern(bytes(size), 5);
    auto mr = register_memory(end.pd.get(), bytes(size));
    CHECK(moved_among(bytes(size).subspan(system_page, system_page)) == "1");
    block.reset(std::realloc(block.release(), kLarger));
    bytes(kLarger).back() = std::byte{1};
    mr.reset();
    CHECK(has_pattern(bytes(size), 5));
  }
  SECTION("by mremap") {
    const Pages pages{kReadWrite};
    fill_pattern(pages.bytes(), 5);
    const auto mr = register_memory(end.pd.get(), pages.bytes());
    void* start = mremap(pages.bytes().data(), Pages::total_size, kLarger, MREMAP_MAYMOVE);
    REQUIRE(start != MAP_FAILED);
    const std::span grown{static_cast<std::byte*>(start), kLarger};
    CHECK((has_pattern(grown.first(Pages::total_size), 5) && is_zero(grown.last(system_page))));
    CHECK(holds_in_child([&] { return std::exchange(grown.front(), ~grown.front()) != grown.front(); }));
    CHECK(has_pattern(grown.first(Pages::total_size), 5));
    munmap(start, kLarger);
  }
}

TEST_CASE("An MR keeps its moved pages when their address is used again, as on hardware", "[.map-private]") {
  Pair pair;
  const Pages pages{kReadWrite};
  fill_pattern(pages.bytes(), 5);
  auto old = register_memory(pair.b.pd.get(), pages.bytes());
  REQUIRE(mmap(pages.bytes().data(), Pages::total_size, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0) != MAP_FAILED);
  const auto fresh = register_memory(pair.b.pd.get(), pages.bytes());
  check_transfers(pair, *fresh, pages.bytes());

  pair.transfer(IBV_WR_RDMA_READ, start_of(pages.bytes()), old->rkey, Pages::total_size);
  CHECK(has_pattern(pair.a.bytes(0, Pages::total_size), 5));
  pair.transfer(IBV_WR_RDMA_WRITE, start_of(pages.bytes()), old->rkey, Pages::total_size);
  old.reset();
  CHECK(has_pattern(pages.bytes(), 2));
}

TEST_CASE("Pages go back with the protection that they have by then", "[.map-private]") {
  const End end{0, {}};
  const Pages pages{kReadWrite};
  auto mr = register_memory(end.pd.get(), pages.bytes());
  REQUIRE((mprotect(&pages.bytes()[system_page], system_page, PROT_READ) == 0 &&
           munmap(&pages.bytes()[3 * system_page], system_page) == 0));
  mr.reset();
  CHECK(moved_among(pages.bytes()) == "00000000");
  const auto refusal = [&](std::size_t page, unsigned access) {
    return errno_of(ibv_reg_mr(end.pd.get(), &pages.bytes()[page * system_page], 8, access));
  };
  CHECK(std::array{refusal(0, kAllAccess), refusal(1, kAllAccess), refusal(1, 0), refusal(3, 0)} ==
        std::array{0, EFAULT, 0, EFAULT});
}

TEST_CASE("Moving pages leaves the program most of its mappings, whether the MRs stay or go",
          "[.map-private]") {
  const std::size_t limit = os::max_map_count();
  if (limit > 100'000) return skip("vm.max_map_count is too high to be approached quickly");
  const bool keeps_regions = GENERATE(true, false);
  const bool holds = holds_in_child([&] {
    const End end{0, {}};
    // Each of these would add two.
    const std::size_t count = limit / 6;
    auto* const memory = static_cast<std::byte*>(
        mmap(nullptr, 2 * count * system_page, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (std::size_t index = 0; index < count; ++index) {
      auto mr = register_memory(end.pd.get(), {memory + (2 * index * system_page), system_page});
      if (index == 0) REQUIRE(moved_among({memory, system_page}) == "1");
      if (keeps_regions) std::ignore = mr.release();
    }
    return mappings_named("").size() < (limit / 4) + 100;
  });
  CHECK(holds);
}

TEST_CASE("Stacks are never moved", "[.map-private]") {
  Pair pair;
  const auto check = [&](std::span<std::byte> local) {
    const auto mr = register_memory(pair.b.pd.get(), local);
    CHECK(moved_among(local) == "00000000");
    check_transfers(pair, *mr, local);
  };
  std::array<std::byte, Pages::kLargestSize> own{};
  check({own.data(), Pages::total_size});

  std::atomic<std::byte*> lent = nullptr;
  const std::jthread other{[&] {
    std::array<std::byte, Pages::kLargestSize> local{};
    check({local.data(), Pages::total_size});
    lent = local.data();
    lent.notify_one();
    lent.wait(local.data());
  }};
  lent.wait(nullptr);
  check({lent.load(), Pages::total_size});
  lent = nullptr;
  lent.notify_one();
}

}  // namespace

}  // namespace rocemu::test
