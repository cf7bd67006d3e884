#include "emulator/verbs/page_check.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <cinttypes>
#include <cstdio>
#include <memory>

#include "emulator/abi/refusal.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::verbs {
namespace {

[[noreturn]] void refuse_range(const char* reason) {
  throw abi::Refusal{EFAULT, std::string{"addr and length name memory that "} + reason};
}

/// Slow, but it works on any kernel, and it can say what is wrong.
void check_against_memory_map(std::uintptr_t start, std::uintptr_t end, bool writable) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps{std::fopen("/proc/thread-self/maps", "re"), std::fclose};
  if (!maps) os::throw_errno("cannot read /proc/self/maps");

  std::uintptr_t first = 0;
  std::uintptr_t last = 0;
  char read = 0;
  char write = 0;
  // NOLINTNEXTLINE(cert-err34-c): the kernel writes these numbers, and they fit.
  while (std::fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %c%c%*[^\n]", &first, &last, &read, &write) ==
         4) {
    if (last <= start) continue;
    if (first > start) break;
    if (read != 'r') refuse_range("is not readable");
    if (writable && write != 'w') refuse_range("is read-only, while access has IBV_ACCESS_LOCAL_WRITE");
    if (last >= end) return;
    start = last;
  }
  refuse_range("is not mapped");
}

}  // namespace

void check_pages(std::uintptr_t start, std::size_t length, bool writable) {
  if (length == 0) return;
  if (start + length < start) throw abi::Refusal{EINVAL, "addr + length overflows"};
  const std::uintptr_t first_page = start - (start % static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE)));

  // Like pinning, this also faults the pages in, which the engine would otherwise wait for. It is called
  // directly, because middleware hooks madvise() to learn that memory is going away.
  if (syscall(SYS_madvise, first_page, start + length - first_page,
              writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0) {
    return;
  }
  // Before Linux 5.14 the advice itself is invalid.
  const int error = errno;
  check_against_memory_map(start, start + length, writable);
  if (error == EFAULT) refuse_range("has no backing, such as a mapping beyond the end of its file");
  if (error == ENOMEM) throw abi::Refusal{ENOMEM, "there is not enough memory to back the region"};
}

}  // namespace rocemu::verbs
