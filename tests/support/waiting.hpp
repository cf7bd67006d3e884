// Waiting on descriptors, threads and the daemon, for the tests that run under `rocemu run`.
#pragma once

#include <poll.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "emulator/os/control_client.hpp"

namespace rocemu::test {

inline constexpr int kWaitLimitMs = 30'000;

inline bool is_readable(int descriptor, int timeout_ms = 0) {
  pollfd watched{.fd = descriptor, .events = POLLIN};
  return poll(&watched, 1, timeout_ms) == 1;
}

template <typename Condition>
void wait_until(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds{kWaitLimitMs};
  for (; !holds(); std::this_thread::yield()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error{"a condition never came true"};
  }
}

/// As ps shows it: 'S' while a thread waits, and 'T' while it is stopped.
inline char scheduling_state(pid_t thread) {
  std::string line;
  std::getline(std::ifstream{"/proc/" + std::to_string(thread) + "/stat"}, line);
  return line.at(line.rfind(')') + 2);
}

inline pid_t daemon_pid() {
  return os::peer_credentials(os::ControlClient{os::socket_path_from_environment()}.socket()).pid;
}

}  // namespace rocemu::test
