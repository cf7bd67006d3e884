// What the client library logs, for the tests that run with ROCEMU_LOG=info.
#pragma once

#include <sys/mman.h>

#include <array>
#include <string>

#include "emulator/os/unique_fd.hpp"
#include "tests/support/waiting.hpp"

namespace rocemu::test {

/// Takes the place of standard error for as long as it lives.
class CapturedLog {
 public:
  CapturedLog() { dup2(file_.get(), STDERR_FILENO); }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog() { dup2(original_.get(), STDERR_FILENO); }

  /// What has come since the last call.
  std::string take() {
    std::array<char, 4096> text{};
    const ssize_t size =
        os::checked(pread(file_.get(), text.data(), text.size(), taken_), "cannot read the log");
    taken_ += size;
    return {text.data(), static_cast<std::size_t>(size)};
  }

  std::string await_line() {
    std::string line;
    wait_until([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
      return !(line = take()).empty();
    });
    return line;
  }

 private:
  os::UniqueFd original_{dup(STDERR_FILENO)};
  os::UniqueFd file_{memfd_create("log", MFD_CLOEXEC)};
  off_t taken_ = 0;
};

}  // namespace rocemu::test
