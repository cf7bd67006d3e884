#include "emulator/client/pages/page_check.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <system_error>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/pages/memory_map.hpp"

namespace rocemu::client::pages {
namespace {

[[noreturn]] void throw_efault(const char* reason) {
  throw abi::ErrnoError{EFAULT, std::string{"addr and length name memory that "} + reason};
}

/// This check is slow, but it works on any kernel and can say what is wrong.
void check_against_memory_map(std::uintptr_t start, std::uintptr_t end, bool writable) {
  for (MemoryMap map; start < end;) {
    const std::optional<Vma> vma = map.from(start);
    if (!vma || vma->start > start) throw_efault("is not mapped");
    if ((vma->protection & PROT_READ) == 0) throw_efault("is not readable");
    if (writable && (vma->protection & PROT_WRITE) == 0)
      throw_efault("is read-only, while access has IBV_ACCESS_LOCAL_WRITE");
    start = vma->end;
  }
}

/// The fallback for a process that has no /proc, or no descriptor to spare. `error` is the errno from
/// populating the pages.
void check_without_memory_map(AddressRange pages, bool writable, int error) {
  if (syscall(SYS_msync, pages.start, pages.size(), MS_ASYNC) != 0) throw_efault("is not mapped");
  const bool has_advice = syscall(SYS_madvise, pages.start, 0, MADV_POPULATE_READ) == 0;
  if (!has_advice) throw abi::ErrnoError{ENOSYS, "checking memory takes Linux 5.14, or else /proc/self/maps"};
  if (error == EINVAL)
    throw_efault(writable ? "is not writable, while access has IBV_ACCESS_LOCAL_WRITE" : "is not readable");
}

}  // namespace

void check_pages(std::uintptr_t start, std::size_t length, bool writable) {
  if (length == 0) return;
  if (start + length < start) throw abi::ErrnoError{EINVAL, "addr + length overflows"};
  const std::uintptr_t first_page = AddressRange{start, start}.outer_pages().start;

  // Like pinning, this also faults the pages in, which the engine would otherwise wait for. It is called
  // directly, because middleware hooks madvise() to learn that memory is going away.
  if (syscall(SYS_madvise, first_page, start + length - first_page,
              writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0) {
    return;
  }
  // Before Linux 5.14 the advice itself is invalid.
  const int error = errno;
  try {
    check_against_memory_map(start, start + length, writable);
  } catch (const std::system_error&) {
    check_without_memory_map({first_page, start + length}, writable, error);
  }
  if (error == EFAULT) throw_efault("has no backing, such as a mapping beyond the end of its file");
  if (error == ENOMEM) throw abi::ErrnoError{ENOMEM, "there is not enough memory to back the region"};
}

}  // namespace rocemu::client::pages
