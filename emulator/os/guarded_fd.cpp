#include "emulator/os/guarded_fd.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

namespace rocemu::os {
namespace {

/// All eventfds share one inode, so ours are marked by their F_SETSIG signal. An eventfd never sends that,
/// and no program chooses this one, which the C library reserves.
constexpr int kEventFdMark = 32;

bool has_mark(int descriptor) {
  const int kept_errno = errno;
  const long mark = syscall(SYS_fcntl, descriptor, F_GETSIG);
  errno = kept_errno;
  return mark == kEventFdMark;
}

}  // namespace

FileIdentity FileIdentity::of(int descriptor) noexcept {
  const int kept_errno = errno;
  struct stat status{};
  syscall(SYS_fstat, descriptor, &status);
  errno = kept_errno;
  return {.device = status.st_dev, .inode = status.st_ino};
}

GuardedFd::GuardedFd(UniqueFd descriptor, Kind kind)
    : descriptor_{std::move(descriptor)}, kind_{kind}, identity_{FileIdentity::of(descriptor_.get())} {
  if (kind == Kind::kEventFd) syscall(SYS_fcntl, descriptor_.get(), F_SETSIG, kEventFdMark);
}

GuardedFd& GuardedFd::operator=(GuardedFd&& other) noexcept {
  reset();
  descriptor_ = std::move(other.descriptor_);
  kind_ = other.kind_;
  identity_ = other.identity_;
  is_reused_ = other.is_reused_.load();
  return *this;
}

bool GuardedFd::is_intact() const {
  if (!descriptor_ || is_reused_) return false;
  return kind_ == Kind::kEventFd ? has_mark(descriptor_.get())
                                 : FileIdentity::of(descriptor_.get()) == identity_;
}

void GuardedFd::reset() {
  if (!is_intact()) descriptor_.release();
  descriptor_.reset();
}

}  // namespace rocemu::os
