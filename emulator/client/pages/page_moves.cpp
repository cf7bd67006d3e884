#include "emulator/client/pages/page_moves.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <vector>

#include "emulator/client/pages/map_budget.hpp"
#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/shared_pages.hpp"
#include "emulator/client/pages/write_freeze.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::client::pages {
namespace {

constexpr const char* kFileName = "rocemu-pages";
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
/// The memfd extends this far beyond the pages, so that mremap can grow their mapping.
constexpr std::size_t kRoomToGrow = std::size_t{1} << 40U;

bool is_moved(const Vma& vma) {
  return vma.is_shared && vma.name.starts_with(std::string{"/memfd:"} + kFileName);
}

std::uintptr_t stack_pointer() { return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)); }

/// A stack must not be shared, or a forked child would run on its parent's. Another thread's stack can be
/// recognised only by the guard pages below it.
bool may_be_stack(const Vma& vma) {
  constexpr std::size_t kLargestGuard = std::size_t{1} << 20U;
  const std::optional<Vma> below = MemoryMap{}.from(vma.start - 1);
  return vma.contains(stack_pointer()) || (below && below->end == vma.start &&
                                           below->protection == PROT_NONE && below->size() <= kLargestGuard);
}

bool can_be_shared(AddressRange pages) {
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur != RLIM_INFINITY) return false;
  for (MemoryMap map; !pages.is_empty();) {
    const std::optional<Vma> vma = map.from(pages.start);
    if (!vma || vma->start > pages.start || vma->is_shared || vma->inode != 0 ||
        vma->protection != kReadWrite)
      return false;
    const bool is_plain = vma->name.empty() || vma->name == "[heap]" || vma->name.starts_with("[anon:");
    if (!is_plain || may_be_stack(*vma)) return false;
    pages.start = vma->end;
  }
  return true;
}

bool write_out(AddressRange pages, const os::UniqueFd& file) {
  for (std::size_t done = 0; done < pages.size();) {
    const long written = syscall(SYS_pwrite64, file.get(), pages.start + done, pages.size() - done, done);
    if (written <= 0) return false;
    done += static_cast<std::size_t>(written);
  }
  return true;
}

struct MovedVma : Vma {
  /// Whether this is a whole mapping, so that replacing it splits none.
  bool is_whole = false;
};

/// Returns the readable VMAs of moved pages, clipped to the range.
std::vector<MovedVma> moved_vmas_in(AddressRange range) {
  std::vector<MovedVma> vmas;
  MemoryMap map;
  for (std::optional<Vma> vma; !range.is_empty() && (vma = map.from(range.start)); range.start = vma->end) {
    const AddressRange part = range.within(*vma);
    if (!part.is_empty() && is_moved(*vma) && (vma->protection & PROT_READ) != 0 &&
        !part.contains(stack_pointer()))
      vmas.push_back({{part, vma->protection}, part.size() == vma->size()});
  }
  return vmas;
}

}  // namespace

/// Private pages that are to take the place of shared ones.
struct PrivateCopy {  // NOLINT(misc-use-internal-linkage): `PagesForChild::Copy` holds one.
  /// `fresh` is empty if there is no memory.
  explicit PrivateCopy(const Vma& vma) : place{vma}, protection{vma.protection} {
    const long mapped =
        syscall(SYS_mmap, nullptr, vma.size(), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (mapped != -1)
      fresh = {static_cast<std::uintptr_t>(mapped), static_cast<std::uintptr_t>(mapped) + vma.size()};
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

  AddressRange place;
  int protection;
  AddressRange fresh;
};

std::optional<SharedPages> share_pages(AddressRange pages, MapBudget& budget) {
  if (!budget.take_split() || !can_be_shared(pages)) return std::nullopt;
  os::UniqueFd file = os::create_sealed_memory(kFileName, pages.size() + kRoomToGrow);
  // If a standard stream is closed, the file has its number. What is printed there must not reach the pages.
  lseek(file.get(), 0, SEEK_END);
  const WriteFreeze freeze{pages};
  if (!freeze || !write_out(pages, file) ||
      syscall(SYS_mmap, pages.start, pages.size(), kReadWrite, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
              file.get(), 0) == -1)
    return std::nullopt;
  return SharedPages{
      .range = pages, .is_writable = true, .descriptor = file.get(), .opened = std::move(file)};
}

void unshare_pages(AddressRange pages, MapBudget& budget) {
  for (const MovedVma& vma : moved_vmas_in(pages)) {
    if (!vma.is_whole && !budget.take_split()) continue;
    const WriteFreeze freeze{vma};
    if (!freeze) {
      if (static bool has_warned = false; !std::exchange(has_warned, true)) {
        os::log(os::LogLevel::kWarn,
                "--map-private cannot move pages back once a program has threads and no userfaultfd, so they "
                "stay shared");
      }
      return;
    }
    const PrivateCopy replacement{vma};
    if (replacement.fresh.is_empty()) return;
    replacement.fill();
    replacement.put_in_place();
  }
}

struct PagesForChild::Copy {
  PrivateCopy replacement;
  Copy* next;
};

void PagesForChild::copy() {
  for (const Vma& vma : moved_vmas_in({0, UINTPTR_MAX})) {
    const long page =
        syscall(SYS_mmap, nullptr, sizeof(Copy), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != -1)
      first_ = new (AddressRange{static_cast<std::uintptr_t>(page)}.data()) Copy{PrivateCopy{vma}, first_};
    if (page == -1 || first_->replacement.fresh.is_empty())
      os::log(os::LogLevel::kError,
              "there is no memory to copy registered pages, so a forked child shares them");
  }
  for (const Copy* each = first_; each != nullptr; each = each->next) each->replacement.fill();
}

void PagesForChild::put_in_place() {
  while (first_ != nullptr) {
    first_->replacement.put_in_place();
    syscall(SYS_munmap, std::exchange(first_, first_->next), sizeof(Copy));
  }
}

void PagesForChild::discard() {
  while (first_ != nullptr) {
    first_->replacement.discard();
    syscall(SYS_munmap, std::exchange(first_, first_->next), sizeof(Copy));
  }
}

}  // namespace rocemu::client::pages
