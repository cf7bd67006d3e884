#include "emulator/client/pages/memory_map.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <array>
#include <cinttypes>
#include <climits>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::client::pages {
namespace {

std::uintptr_t page_size() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }
std::uintptr_t round_down(std::uintptr_t address) { return address - (address % page_size()); }
std::uintptr_t round_up(std::uintptr_t address) { return round_down(address + page_size() - 1); }

/// The kernel's `procmap_query`, which older headers lack.
struct ProcmapQuery {
  static constexpr std::uint64_t kRights = PROT_READ | PROT_WRITE | PROT_EXEC;
  static constexpr std::uint64_t kShared = 0x08;
  static constexpr std::uint64_t kOrNext = 0x10;

  std::uint64_t size, flags, address;
  std::uint64_t start, end, vma_flags, page_size, offset, inode;
  std::uint32_t major, minor, name_size, build_id_size;
  std::uint64_t name, build_id;
};

}  // namespace

AddressRange AddressRange::inner_pages() const { return {round_up(start), round_down(end)}; }

AddressRange AddressRange::outer_pages() const { return {round_down(start), round_up(end)}; }

MemoryMap::MemoryMap() : file_{std::fopen("/proc/thread-self/maps", "re"), std::fclose} {
  if (!file_) os::throw_errno("cannot read /proc/self/maps");
}

std::optional<Vma> MemoryMap::from(std::uintptr_t address) {
  std::array<char, 512> name{};
  ProcmapQuery query{.size = sizeof query,
                     .flags = ProcmapQuery::kOrNext,
                     .address = address,
                     .name_size = name.size(),
                     .name = reinterpret_cast<std::uintptr_t>(name.data())};
  if (takes_queries_ && ioctl(fileno(file_.get()), _IOWR('f', 17, ProcmapQuery), &query) == 0) {
    return Vma{{query.start, query.end},
               static_cast<int>(query.vma_flags & ProcmapQuery::kRights),
               (query.vma_flags & ProcmapQuery::kShared) != 0,
               query.offset,
               makedev(query.major, query.minor),
               query.inode,
               name.data()};
  }
  if (takes_queries_ && errno == ENOENT) return std::nullopt;
  takes_queries_ = false;
  while (!last_read_ || last_read_->end <= address) {
    last_read_ = read_next();
    if (!last_read_) break;
  }
  return last_read_;
}

std::optional<Vma> MemoryMap::read_next() {
  std::array<char, PATH_MAX + 256> line{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the kernel answers at once.
  if (std::fgets(line.data(), line.size(), file_.get()) == nullptr) return std::nullopt;
  Vma vma;
  std::array<char, 4> rights{};
  unsigned major = 0;
  unsigned minor = 0;
  int name_at = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit.
  if (std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %4c %" SCNx64 " %x:%x %" SCNu64 " %n", &vma.start,
                  &vma.end, rights.data(), &vma.offset, &major, &minor, &vma.inode, &name_at) != 7)
    return std::nullopt;
  vma.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                   (rights[2] == 'x' ? PROT_EXEC : 0);
  vma.is_shared = rights[3] == 's';
  vma.device = makedev(major, minor);
  vma.name = &line.at(static_cast<std::size_t>(name_at));
  if (vma.name.ends_with('\n')) vma.name.pop_back();
  return vma;
}

}  // namespace rocemu::client::pages
