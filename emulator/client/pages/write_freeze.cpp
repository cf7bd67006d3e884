#include "emulator/client/pages/write_freeze.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "emulator/client/pages/memory_map.hpp"

namespace rocemu::client::pages {
namespace {

// A directory has two links, and one more for each subdirectory. /proc/self/task has one for each thread.
bool is_only_thread() {
  struct stat tasks{};
  return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 && tasks.st_nlink == 3;
}

// UFFD_USER_MODE_ONLY needs no privilege, but will not do: a system call that writes to the pages would fail,
// and not wait.
os::UniqueFd open_userfaultfd() {
  if (os::UniqueFd faults{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC))}) return faults;
  const os::UniqueFd device{
      static_cast<int>(syscall(SYS_openat, AT_FDCWD, "/dev/userfaultfd", O_RDWR | O_CLOEXEC))};
  return os::UniqueFd{ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC)};
}

}  // namespace

WriteFreeze::WriteFreeze(AddressRange pages) : is_frozen_{is_only_thread()} {
  if (is_frozen_) return;
  faults_ = open_userfaultfd();
  uffdio_api api{.api = UFFD_API, .features = UFFD_FEATURE_WP_HUGETLBFS_SHMEM};
  uffdio_register watch{.range = {pages.start, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  uffdio_writeprotect protect{.range = watch.range, .mode = UFFDIO_WRITEPROTECT_MODE_WP};
  // A page that is not there cannot be protected.
  is_frozen_ = faults_ && syscall(SYS_madvise, pages.start, pages.size(), MADV_POPULATE_READ) == 0 &&
               ioctl(faults_.get(), UFFDIO_API, &api) == 0 &&
               ioctl(faults_.get(), UFFDIO_REGISTER, &watch) == 0 &&
               ioctl(faults_.get(), UFFDIO_WRITEPROTECT, &protect) == 0;
}

}  // namespace rocemu::client::pages
