#include "emulator/client/interpose/rereading.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <optional>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/interpose/sysfs_tree.hpp"

namespace rocemu::client::interpose {
namespace {

/// One flag for each descriptor. A flag is only a hint, since the number may have been closed and reused.
constinit std::array<std::atomic<bool>, 1U << 14U> was_opened_in_tree{};

std::atomic<bool>* hint_for(int descriptor) {
  const auto index = static_cast<std::size_t>(descriptor);
  return index < was_opened_in_tree.size() ? &was_opened_in_tree.at(index) : nullptr;
}

/// Puts the current version of the file under the same descriptor. Returns false if the descriptor is not in
/// the tree.
[[gnu::noinline, gnu::cold]] bool open_again(int descriptor) {
  PathBuffer old_path;
  if (!locate_descriptor(descriptor, old_path)) return false;
  std::string_view known = path_within_tree(old_path.view());
  constexpr std::string_view kReplaced = " (deleted)";
  if (known.ends_with(kReplaced)) known.remove_suffix(kReplaced.size());

  PathBuffer path;
  if (known.empty() || !locate_fresh_tree(abi::SysfsRefresh::kContents, path) || !path.append(known))
    return false;
  const long fresh = syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fresh >= 0) {
    const bool closes_on_exec = (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0;
    syscall(SYS_dup3, fresh, descriptor, closes_on_exec ? O_CLOEXEC : 0);
    syscall(SYS_close, fresh);
  }
  return true;
}

/// `offset` is where the read starts, or empty for the descriptor's own position.
void prepare_to_read(int descriptor, std::optional<off64_t> offset = std::nullopt) {
  std::atomic<bool>* const hint = hint_for(descriptor);
  if (hint == nullptr || !hint->load(std::memory_order_relaxed)) return;
  const ErrnoGuard errno_guard;
  const off64_t start = offset ? *offset : lseek64(descriptor, 0, SEEK_CUR);
  if (start < 0 || (start == 0 && !open_again(descriptor))) *hint = false;
}

}  // namespace

void watch_for_rereading(int descriptor) {
  if (std::atomic<bool>* const hint = hint_for(descriptor)) *hint = true;
}

ROCEMU_HOOK(ssize_t, read, (int descriptor, void* buffer, std::size_t size)) {
  prepare_to_read(descriptor);
  return ROCEMU_NEXT(read)(descriptor, buffer, size);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): what _FORTIFY_SOURCE makes of read().
ROCEMU_HOOK(ssize_t, __read_chk, (int descriptor, void* buffer, std::size_t size, std::size_t room)) {
  prepare_to_read(descriptor);
  return ROCEMU_NEXT(__read_chk)(descriptor, buffer, size, room);
}

ROCEMU_HOOK(ssize_t, pread, (int descriptor, void* buffer, std::size_t size, off_t offset)) {
  prepare_to_read(descriptor, offset);
  return ROCEMU_NEXT(pread)(descriptor, buffer, size, offset);
}

ROCEMU_HOOK(ssize_t, pread64, (int descriptor, void* buffer, std::size_t size, off64_t offset)) {
  prepare_to_read(descriptor, offset);
  return ROCEMU_NEXT(pread64)(descriptor, buffer, size, offset);
}

}  // namespace rocemu::client::interpose
