// A page at a random address, which only this address space maps. By it the daemon tells this address space
// from any that later takes over the process id.
#pragma once

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace rocemu::client::verbs {

/// The system calls are made directly, because sanitizers and middleware hook mmap() and would object to the
/// address.
class IdentityPage {
 public:
  IdentityPage() {
    std::uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random) return;
    const std::uint64_t wanted = kUnusedRange + ((random % kUnusedRange) & ~(kSize - 1));
    const long mapped =
        syscall(SYS_mmap, wanted, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == -1) return;
    if (static_cast<std::uint64_t>(mapped) == wanted &&
        syscall(SYS_madvise, wanted, kSize, MADV_DONTFORK) == 0) {
      address_ = wanted;
    } else {
      syscall(SYS_munmap, mapped, kSize);
    }
  }
  IdentityPage(const IdentityPage&) = delete;
  IdentityPage& operator=(const IdentityPage&) = delete;
  ~IdentityPage() {
    if (address_ != 0) syscall(SYS_munmap, address_, kSize);
  }

  /// Zero if the page could not be mapped. The daemon then uses only /proc/PID/mem, which is slower.
  std::uint64_t address() const { return address_; }

 private:
  /// This is both the start and the length of an address range that lies far from programs, heaps, libraries
  /// and stacks.
  static constexpr std::uint64_t kUnusedRange = std::uint64_t{1} << 45U;
  /// A multiple of every page size.
  static constexpr std::uint64_t kSize = 65536;

  std::uint64_t address_ = 0;
};

}  // namespace rocemu::client::verbs
