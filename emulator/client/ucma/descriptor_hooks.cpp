// Hooks on write() and fstat(). librdmacm sends each request as one write() to its channel, and insists that
// the channel is a character device.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <charconv>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/ucma/channels.hpp"
#include "emulator/client/ucma/commands.hpp"

namespace rocemu::client::ucma {
namespace {

/// Where the kernel has an rdma_cm of its own, librdmacm learns its number over netlink and accepts no
/// other. The calls are made directly, because the hooks on paths would show our own tree.
dev_t number_of_kernels_device() {
  constexpr unsigned kMiscellaneous = 10;
  const ErrnoGuard errno_guard;
  std::array<char, 32> text{};
  const long file = syscall(SYS_openat, AT_FDCWD, "/sys/class/misc/rdma_cm/dev", O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    syscall(SYS_read, file, text.data(), text.size() - 1);
    syscall(SYS_close, file);
  }
  const std::string_view number{text.data()};
  unsigned minor_number = 0;
  std::from_chars(number.begin() + (number.find(':') + 1), number.end(), minor_number);
  return makedev(kMiscellaneous, minor_number);
}

template <typename Stat>
int as_device_if_channel(int result, int descriptor, Stat* status) {
  if (result != 0 || !is_cm_channel(descriptor)) return result;
  status->st_mode = S_IFCHR | DEFFILEMODE;
  status->st_rdev = number_of_kernels_device();
  return 0;
}

}  // namespace

ROCEMU_HOOK(ssize_t, write, (int descriptor, const void* bytes, std::size_t size)) {
  if (!is_cm_channel(descriptor)) return ROCEMU_NEXT(write)(descriptor, bytes, size);
  return run_cm_command(descriptor, {static_cast<const std::byte*>(bytes), size});
}

ROCEMU_HOOK(int, fstat, (int descriptor, struct stat* status)) {
  return as_device_if_channel(ROCEMU_NEXT(fstat)(descriptor, status), descriptor, status);
}

ROCEMU_HOOK(int, fstat64, (int descriptor, struct stat64* status)) {
  return as_device_if_channel(ROCEMU_NEXT(fstat64)(descriptor, status), descriptor, status);
}

// Programs that were built against glibc before 2.33 call these for fstat().
// NOLINTBEGIN(bugprone-reserved-identifier)
ROCEMU_HOOK(int, __fxstat, (int version, int descriptor, struct stat* status)) {
  auto* const next = ROCEMU_NEXT(__fxstat);
  if (next == nullptr) return hook_fstat(descriptor, status);
  return as_device_if_channel(next(version, descriptor, status), descriptor, status);
}

ROCEMU_HOOK(int, __fxstat64, (int version, int descriptor, struct stat64* status)) {
  auto* const next = ROCEMU_NEXT(__fxstat64);
  if (next == nullptr) return hook_fstat64(descriptor, status);
  return as_device_if_channel(next(version, descriptor, status), descriptor, status);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace rocemu::client::ucma
