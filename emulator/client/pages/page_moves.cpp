#include "emulator/client/pages/page_moves.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <vector>

#include "emulator/client/pages/write_freeze.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::verbs {
namespace {

constexpr const char* kFileName = "rocemu-pages";
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
/// The file goes on this far behind the pages, so that mremap can grow them.
constexpr std::size_t kRoomToGrow = std::size_t{1} << 40U;

bool is_ours(const Area& area) {
  return area.is_shared && area.name.starts_with(std::string{"/memfd:"} + kFileName);
}

std::uintptr_t stack_pointer() { return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)); }

/// A forked child would run on its parent's stack. That of another thread shows only by the guard below it.
bool may_be_stack(const Area& area) {
  constexpr std::size_t kLargestGuard = std::size_t{1} << 20U;
  const std::optional<Area> below = MemoryMap{}.from(area.start - 1);
  return area.contains(stack_pointer()) || (below && below->end == area.start &&
                                            below->protection == PROT_NONE && below->size() <= kLargestGuard);
}

bool can_be_shared(Range pages) {
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur != RLIM_INFINITY) return false;
  for (MemoryMap map; !pages.is_empty();) {
    const std::optional<Area> area = map.from(pages.start);
    if (!area || area->start > pages.start || area->is_shared || area->inode != 0 ||
        area->protection != kReadWrite)
      return false;
    const bool is_plain = area->name.empty() || area->name == "[heap]" || area->name.starts_with("[anon:");
    if (!is_plain || may_be_stack(*area)) return false;
    pages.start = area->end;
  }
  return true;
}

bool write_out(Range pages, const os::UniqueFd& file) {
  for (std::size_t done = 0; done < pages.size();) {
    const long written = syscall(SYS_pwrite64, file.get(), pages.start + done, pages.size() - done, done);
    if (written <= 0) return false;
    done += static_cast<std::size_t>(written);
  }
  return true;
}

struct MovedArea : Area {
  /// It is all of one mapping.
  bool is_whole = false;
};

/// Those that can be read, cut to the range.
std::vector<MovedArea> our_areas_in(Range range) {
  std::vector<MovedArea> areas;
  MemoryMap map;
  for (std::optional<Area> area; !range.is_empty() && (area = map.from(range.start));
       range.start = area->end) {
    const Range part = range.within(*area);
    if (!part.is_empty() && is_ours(*area) && (area->protection & PROT_READ) != 0 &&
        !part.contains(stack_pointer()))
      areas.push_back({{part, area->protection}, part.size() == area->size()});
  }
  return areas;
}

}  // namespace

/// Private pages that are to take the place of shared ones.
struct Substitute {  // NOLINT(misc-use-internal-linkage): `PagesForChild::Copy` holds one.
  /// `fresh` is empty if there is no memory.
  explicit Substitute(const Area& area) : place{area}, protection{area.protection} {
    const long mapped = syscall(SYS_mmap, nullptr, area.size(), kReadWrite,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (mapped != -1)
      fresh = {static_cast<std::uintptr_t>(mapped), static_cast<std::uintptr_t>(mapped) + area.size()};
  }

  // The pages may hold memory that has been freed, or that another thread is writing. So sanitizers must not
  // see the copy, neither here nor in memcpy or any other function.
  [[gnu::no_sanitize_address, gnu::no_sanitize_thread]] void fill() const {
    const auto* from = static_cast<const std::uint64_t*>(place.data());
    auto* to = static_cast<std::uint64_t*>(fresh.data());
    for (std::size_t left = fresh.size() / sizeof *to; left > 0; --left)
      *to++ = *static_cast<const volatile std::uint64_t*>(from++);
  }
  void put_in_place() const {
    if (protection != kReadWrite) syscall(SYS_mprotect, fresh.start, fresh.size(), protection);
    if (syscall(SYS_mremap, fresh.start, fresh.size(), fresh.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                place.start) == -1)
      discard();
  }
  void discard() const { syscall(SYS_munmap, fresh.start, fresh.size()); }

  Range place;
  int protection;
  Range fresh;
};

std::optional<SharedPages> share_pages(Range pages, MapBudget& budget) {
  if (!budget.take_split() || !can_be_shared(pages)) return std::nullopt;
  os::UniqueFd file = os::create_sealed_memory(kFileName, pages.size() + kRoomToGrow);
  // If a standard stream is closed, the file has its number. What is printed there must not reach the pages.
  lseek(file.get(), 0, SEEK_END);
  const WriteFreeze still{pages};
  if (!still || !write_out(pages, file) ||
      syscall(SYS_mmap, pages.start, pages.size(), kReadWrite, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
              file.get(), 0) == -1)
    return std::nullopt;
  return SharedPages{
      .range = pages, .is_writable = true, .descriptor = file.get(), .opened = std::move(file)};
}

void unshare_pages(Range pages, MapBudget& budget) {
  for (const MovedArea& area : our_areas_in(pages)) {
    if (!area.is_whole && !budget.take_split()) continue;
    const WriteFreeze still{area};
    if (!still) {
      if (static bool has_warned = false; !std::exchange(has_warned, true)) {
        os::log(os::LogLevel::kWarn,
                "--map-private cannot move pages back once a program has threads and no userfaultfd, so they "
                "stay shared");
      }
      return;
    }
    const Substitute substitute{area};
    if (substitute.fresh.is_empty()) return;
    substitute.fill();
    substitute.put_in_place();
  }
}

struct PagesForChild::Copy {
  Substitute substitute;
  Copy* next;
};

void PagesForChild::copy() {
  for (const Area& area : our_areas_in({0, UINTPTR_MAX})) {
    const long page =
        syscall(SYS_mmap, nullptr, sizeof(Copy), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != -1)
      first_ = new (Range{static_cast<std::uintptr_t>(page)}.data()) Copy{Substitute{area}, first_};
    if (page == -1 || first_->substitute.fresh.is_empty())
      os::log(os::LogLevel::kError,
              "there is no memory to copy registered pages, so a forked child shares them");
  }
  for (const Copy* each = first_; each != nullptr; each = each->next) each->substitute.fill();
}

void PagesForChild::put_in_place() {
  while (first_ != nullptr) {
    first_->substitute.put_in_place();
    syscall(SYS_munmap, std::exchange(first_, first_->next), sizeof(Copy));
  }
}

void PagesForChild::discard() {
  while (first_ != nullptr) {
    first_->substitute.discard();
    syscall(SYS_munmap, std::exchange(first_, first_->next), sizeof(Copy));
  }
}

}  // namespace rocemu::verbs
