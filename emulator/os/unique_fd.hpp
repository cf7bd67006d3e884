// Ownership of a file descriptor, and errors from system calls as exceptions.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace rocemu::os {

[[noreturn]] inline void throw_errno(const std::string& what) {
  throw std::system_error{errno, std::generic_category(), what};
}

/// Passes on the result of a system call, unless it is negative.
template <typename Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw_errno(what);
  return result;
}

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_{fd} {}
  UniqueFd(UniqueFd&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    const UniqueFd previous{std::exchange(fd_, std::exchange(other.fd_, -1))};
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset() { *this = {}; }

 private:
  int fd_ = -1;
};

}  // namespace rocemu::os
