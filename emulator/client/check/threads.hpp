// What the kernel says about the program's threads.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <ctime>
#include <optional>

namespace rocemu::client::check {

class ProgramThread {
 public:
  static ProgramThread current();

  bool operator==(const ProgramThread&) const = default;
  /// Nothing once the thread has ended.
  std::optional<std::chrono::nanoseconds> cpu_time() const;
  /// True while it runs, waits for a core, or waits for a page.
  bool wants_to_run() const;

 private:
  pid_t id_ = 0;
  clockid_t clock_ = 0;
};

/// The threads of this process that have not ended. Nothing if /proc cannot tell.
std::optional<unsigned> count_live_threads();

}  // namespace rocemu::client::check
