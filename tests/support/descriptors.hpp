// A program that takes descriptor numbers over without asking whose they are.
#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "emulator/os/socket.hpp"
#include "tests/support/waiting.hpp"

namespace rocemu::test {

inline bool is_open(int descriptor) { return fcntl(descriptor, F_GETFD) >= 0; }

/// Those that have been opened since it was made.
class NewDescriptors {
 public:
  std::set<int> list() const {
    std::set<int> numbers = open_now();
    std::erase_if(numbers, [&](int number) { return before_.contains(number); });
    return numbers;
  }

 private:
  static std::set<int> open_now() {
    std::set<int> numbers;
    for (int number = STDERR_FILENO + 1; number < 256; ++number) {
      if (is_open(number)) numbers.insert(number);
    }
    return numbers;
  }

  std::set<int> before_ = open_now();
};

/// One file of the program's own, put under each of the numbers. Reading an empty one of the last two waits.
class OwnFile {
 public:
  enum class Kind { kRegular, kEventFd, kSocket };

  OwnFile(Kind kind, std::set<int> numbers) : kind_{kind}, numbers_{std::move(numbers)} {
    if (kind == Kind::kSocket) std::tie(file_, peer_) = os::open_socket_pair();
    if (kind == Kind::kEventFd) file_ = os::UniqueFd{eventfd(0, 0)};
    if (kind == Kind::kRegular) file_ = os::UniqueFd{memfd_create("own", 0)};
    for (const int number : numbers_) dup2(file_.get(), number);
  }

  /// Nothing has been written to it, and it has been neither closed nor shut down.
  bool is_untouched() const {
    if (!std::ranges::all_of(numbers_, is_open)) return false;
    if (kind_ == Kind::kRegular) return lseek(file_.get(), 0, SEEK_END) == 0;
    return !is_readable(file_.get()) && !is_readable(peer_.get());
  }

 private:
  Kind kind_;
  std::set<int> numbers_;
  os::UniqueFd file_;
  os::UniqueFd peer_;
};

}  // namespace rocemu::test
