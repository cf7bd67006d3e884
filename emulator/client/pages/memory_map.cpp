#include "emulator/client/pages/memory_map.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <array>
#include <cinttypes>
#include <climits>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::verbs {
namespace {

std::uintptr_t page_size() { return static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)); }
std::uintptr_t round_down(std::uintptr_t address) { return address - (address % page_size()); }
std::uintptr_t round_up(std::uintptr_t address) { return round_down(address + page_size() - 1); }

/// The kernel's `procmap_query`, which older headers lack.
struct Query {
  static constexpr std::uint64_t kRights = PROT_READ | PROT_WRITE | PROT_EXEC;
  static constexpr std::uint64_t kShared = 0x08;
  static constexpr std::uint64_t kOrNext = 0x10;

  std::uint64_t size, flags, address;
  std::uint64_t start, end, area_flags, page_size, offset, inode;
  std::uint32_t major, minor, name_size, build_id_size;
  std::uint64_t name, build_id;
};

}  // namespace

Range Range::inner_pages() const { return {round_up(start), round_down(end)}; }

Range Range::outer_pages() const { return {round_down(start), round_up(end)}; }

MemoryMap::MemoryMap() : file_{std::fopen("/proc/thread-self/maps", "re"), std::fclose} {
  if (!file_) os::throw_errno("cannot read /proc/self/maps");
}

std::optional<Area> MemoryMap::from(std::uintptr_t address) {
  std::array<char, 512> name{};
  Query query{.size = sizeof query,
              .flags = Query::kOrNext,
              .address = address,
              .name_size = name.size(),
              .name = reinterpret_cast<std::uintptr_t>(name.data())};
  if (takes_queries_ && ioctl(fileno(file_.get()), _IOWR('f', 17, Query), &query) == 0) {
    return Area{{query.start, query.end},
                static_cast<int>(query.area_flags & Query::kRights),
                (query.area_flags & Query::kShared) != 0,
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

std::optional<Area> MemoryMap::read_next() {
  std::array<char, PATH_MAX + 256> line{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the kernel answers at once.
  if (std::fgets(line.data(), line.size(), file_.get()) == nullptr) return std::nullopt;
  Area area;
  std::array<char, 4> rights{};
  unsigned major = 0;
  unsigned minor = 0;
  int name_at = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit.
  if (std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %4c %" SCNx64 " %x:%x %" SCNu64 " %n", &area.start,
                  &area.end, rights.data(), &area.offset, &major, &minor, &area.inode, &name_at) != 7)
    return std::nullopt;
  area.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                    (rights[2] == 'x' ? PROT_EXEC : 0);
  area.is_shared = rights[3] == 's';
  area.device = makedev(major, minor);
  area.name = &line.at(static_cast<std::size_t>(name_at));
  if (area.name.ends_with('\n')) area.name.pop_back();
  return area;
}

}  // namespace rocemu::verbs
