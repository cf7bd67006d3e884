// Waiting on descriptors, threads and the daemon, for the tests that run under `rocemu run`.
#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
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

/// As ps shows it: 'S' while a thread waits, 'T' while it is stopped, and 'X' once it has exited.
inline char scheduling_state(pid_t thread) {
  std::string line;
  std::getline(std::ifstream{"/proc/" + std::to_string(thread) + "/stat"}, line);
  return line.empty() ? 'X' : line.at(line.rfind(')') + 2);
}

inline pid_t daemon_pid() {
  return os::peer_credentials(os::ControlClient{os::socket_path_from_environment()}.socket()).pid;
}

/// Lets the daemon run again however a test ends. A verb waits for a stopped daemon for ever, so a failure
/// would otherwise show only as a hang.
class DaemonResumer {
 public:
  DaemonResumer() = default;
  DaemonResumer(const DaemonResumer&) = delete;
  DaemonResumer& operator=(const DaemonResumer&) = delete;
  ~DaemonResumer() { kill(pid_, SIGCONT); }

  /// Returns once every thread of the daemon has stopped. Those that were exiting have then gone.
  void stop_daemon() const {
    kill(pid_, SIGSTOP);
    wait_until([&] { return is_daemon_stopped(); });
  }

  bool is_daemon_stopped() const {
    return std::ranges::all_of(std::filesystem::directory_iterator{"/proc/" + std::to_string(pid_) + "/task"},
                               [](const std::filesystem::directory_entry& task) {
                                 return scheduling_state(std::stoi(task.path().filename())) == 'T';
                               });
  }

 private:
  pid_t pid_ = daemon_pid();
};

}  // namespace rocemu::test
