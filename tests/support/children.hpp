// Forked children of a test.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <exception>
#include <iostream>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::test {

/// The child ends with status zero if `body` returns true. It never returns here, where it would run the
/// other tests. A failed fork throws, since -1 means every process to `kill`.
template <typename Body>
pid_t start_child(Body body) {
  const pid_t child = fork();
  if (child < 0) os::throw_errno("cannot fork");
  if (child > 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (const std::exception& error) {
    std::cerr << "A forked child failed: " << error.what() << '\n';
  } catch (...) {
    std::cerr << "An assertion failed in a forked child\n";
  }
  _exit(1);
}

/// Waits for it to end, and returns its status as `waitpid` gives it.
inline int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// Runs `body` in a forked child, and returns whether it returned true there.
template <typename Body>
bool holds_in_child(Body body) {
  return status_of(start_child(body)) == 0;
}

}  // namespace rocemu::test
