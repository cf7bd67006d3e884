#include "tools/rocemu/processes.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cctype>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "emulator/daemon/shortages.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/unique_fd.hpp"
#include "tools/rocemu/commands.hpp"

namespace rocemu::command {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr int kExitNotExecutable = 126;
constexpr int kExitNotFound = 127;

/// Lets the tail of a pipeline finish writing.
constexpr auto kTimeToFinish = 200ms;
constexpr auto kTimeToObeySigterm = 2s;

/// A child's id cannot be reused until we reap it, so these are safe to signal.
std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc", error}) {
    if (std::isdigit(entry.path().filename().string().front()) == 0) continue;
    std::ostringstream contents;
    contents << std::ifstream{entry.path() / "stat"}.rdbuf();
    // "pid (name) state parent ...", where the name may hold anything.
    const std::string stat = contents.str();
    std::istringstream fields{stat.substr(stat.rfind(')') + 1)};
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent && parent == getpid()) found.push_back(std::stoi(stat));
  }
  return found;
}

/// Reaps the children that have exited. False if none is left.
bool any_child_remains() {
  pid_t reaped = waitpid(-1, nullptr, WNOHANG);
  while (reaped > 0) reaped = waitpid(-1, nullptr, WNOHANG);
  return reaped == 0;
}

/// Orphans become our children with no signal to say so, which is why this wakes up by itself too.
void wait_for_a_child() {
  sigset_t child_exited{};
  sigemptyset(&child_exited);
  sigaddset(&child_exited, SIGCHLD);
  const timespec limit{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds{50ms}.count()};
  sigtimedwait(&child_exited, nullptr, &limit);
}

/// Sends `signal` once to each child, also to those that are adopted meanwhile. Zero sends nothing.
void signal_and_wait(int signal, steady_clock::duration grace_period) {
  const steady_clock::time_point deadline = steady_clock::now() + grace_period;
  std::set<pid_t> signalled;
  while (any_child_remains() && steady_clock::now() < deadline) {
    for (const pid_t child : children()) {
      if (signalled.insert(child).second) kill(child, signal);
    }
    wait_for_a_child();
  }
}

}  // namespace

pid_t start_child(const std::function<int()>& body) {
  const pid_t child = os::checked(fork(), "cannot start a process");
  if (child != 0) return child;
  try {
    _exit(body());
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kError, daemon::explain(error));
    _exit(kExitRunFailed);
  }
}

int replace_process(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execvp(command.front().c_str(), arguments.data());

  const int error = errno;
  os::log(os::LogLevel::kError,
          fmt::format("cannot run {}: {}", command.front(), std::generic_category().message(error)));
  return error == ENOENT ? kExitNotFound : kExitNotExecutable;
}

void add_to_list(const char* variable, const std::string& item, bool at_front) {
  const char* old = std::getenv(variable);
  std::string list = item;
  if (old != nullptr && *old != '\0') list = at_front ? item + ':' + old : old + (':' + item);
  setenv(variable, list.c_str(), 1);
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void let_children_finish(pid_t except) {
  const steady_clock::time_point deadline = steady_clock::now() + kTimeToFinish;
  const auto is_running = [&](pid_t child) {
    return child != except && waitpid(child, nullptr, WNOHANG) == 0;
  };
  while (std::ranges::any_of(children(), is_running) && steady_clock::now() < deadline) wait_for_a_child();
}

void end_descendants() {
  signal_and_wait(0, kTimeToFinish);
  signal_and_wait(SIGTERM, kTimeToObeySigterm);
  // Bounded too: a setuid child takes no signal from us.
  signal_and_wait(SIGKILL, kTimeToObeySigterm);
}

}  // namespace rocemu::command
