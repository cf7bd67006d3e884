// A descriptor that the client library keeps between calls, in a process that may close it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::os {

/// Distinguishes a file from any that later gets its descriptor number. It is all zeros for a number that is
/// not open.
struct FileIdentity {
  /// This keeps errno, is not a cancellation point, and bypasses any hook on fstat().
  static FileIdentity of(int descriptor) noexcept;
  bool operator==(const FileIdentity&) const = default;

  dev_t device = 0;
  ino_t inode = 0;
};

/// Programs call closefrom() or dup2() without knowing of this descriptor, and then open files of their own
/// under its number. So each use must follow a check, and it is closed only if it is still the same file.
/// Hooks on close() would not do, because raw system calls and io_uring pass them by.
class GuardedFd {
 public:
  enum class Kind : std::uint8_t { kSocket, kEventFd };

  GuardedFd() = default;
  explicit GuardedFd(UniqueFd descriptor, Kind kind = Kind::kSocket);
  GuardedFd(GuardedFd&& other) noexcept { *this = std::move(other); }
  GuardedFd& operator=(GuardedFd&& other) noexcept;
  ~GuardedFd() { reset(); }

  /// Whether the number still refers to the same file. The check takes one system call.
  bool is_intact() const;
  /// Returns the descriptor if it is intact, and otherwise -1, which every system call rejects with EBADF.
  int get() const { return is_intact() ? descriptor_.get() : -1; }
  const UniqueFd& unchecked() const { return descriptor_; }
  FileIdentity identity() const { return identity_; }

  /// Call this when the kernel has given the library `number` for another file. `is_intact` alone cannot tell
  /// two of our eventfds apart.
  void note_reuse_of(int number) {
    if (number == descriptor_.get()) is_reused_ = true;
  }
  /// Gives the number up without closing it.
  int release() { return descriptor_.release(); }
  void reset();

 private:
  UniqueFd descriptor_;
  Kind kind_ = Kind::kSocket;
  FileIdentity identity_;
  std::atomic<bool> is_reused_ = false;
};

}  // namespace rocemu::os
