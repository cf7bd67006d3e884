#include "emulator/client/check/memlock.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::check {
namespace {

/// The capability counts only in the first user namespace, whose inode number is fixed.
bool has_cap_ipc_lock() {
  constexpr ino_t kFirstUserNamespace = 0xEFFF'FFFD;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  struct stat user_namespace{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0 &&
         (stat("/proc/self/ns/user", &user_namespace) != 0 || user_namespace.st_ino == kFirstUserNamespace);
}

}  // namespace

void require_memlock(std::uint64_t pinned, std::uint64_t wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || pinned + wanted <= limit.rlim_cur || has_cap_ipc_lock())
    return;
  const std::string reason = joined(
      wanted / 1024, " KiB beside the ", pinned / 1024, " KiB that are registered exceed RLIMIT_MEMLOCK of ",
      limit.rlim_cur / 1024, " KiB: raise `ulimit -l`, or use --suppress memlock");
  // The same program works without --check, so its user needs the reason even with the log off.
  if (static bool has_warned = false; !os::is_logged(os::LogLevel::kInfo) && !std::exchange(has_warned, true))
    os::log(os::LogLevel::kWarn, "ibv_reg_mr: " + reason);
  throw abi::ErrnoError{ENOMEM, reason};
}

}  // namespace rocemu::client::check
