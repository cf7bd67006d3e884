#include "tools/rocemu/private_daemon.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>

#include <cstring>

#include "emulator/os/log.hpp"
#include "emulator/os/random.hpp"
#include "emulator/os/socket.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/installation.hpp"
#include "tools/rocemu/processes.hpp"
#include "wire/format.hpp"

namespace rocemu::command {
namespace {

constexpr int kGraceMs = 2000;

std::string unique_socket_name() {
  return fmt::format("@rocemu-{}-{:08x}{:08x}", getpid(), os::random_word(), os::random_word());
}

int become_daemon(const DeviceOptions& options, const std::string& socket, const os::UniqueFd& lifeline) {
  setsid();
  // The command owns standard input and output. The daemon opens /dev/null in their place.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) close(stream);
  fcntl(lifeline.get(), F_SETFD, 0);
  // An enclosing `rocemu run` has preloaded the client library, which DPDK's Mellanox drivers would bind to.
  unsetenv("LD_PRELOAD");

  std::vector<std::string> command{own_executable(), "daemon", "--socket=" + socket,
                                   fmt::format("--lifeline={}", lifeline.get())};
  std::ranges::copy(options.arguments, std::back_inserter(command));
  return replace_process(std::move(command));
}

}  // namespace

PrivateDaemon::PrivateDaemon(const DeviceOptions& options, const os::UniqueFd& interruptions)
    : interruptions_{interruptions},
      has_simulator_{options.ports.simulator.has_value()},
      socket_{unique_socket_name()} {
  std::pair<os::UniqueFd, os::UniqueFd> ends = os::open_socket_pair();
  lifeline_ = std::move(ends.first);
  pid_ = start_child([&] { return become_daemon(options, socket_, ends.second); });
}

void PrivateDaemon::stop() {
  if (pid_ == 0) return;
  shutdown(lifeline_.get(), SHUT_WR);
  kill(pid_, SIGCONT);  // A stopped daemon would never notice.
  pollfd closed{.fd = lifeline_.get(), .events = POLLRDHUP};
  if (!await_lifeline(POLLRDHUP) && poll(&closed, 1, kGraceMs) == 0) kill(pid_, SIGKILL);
  int status = 0;
  if (waitpid(pid_, &status, 0) == pid_) report_exit(status);
}

bool PrivateDaemon::await_lifeline(short events) const {
  std::array<pollfd, 2> watched{
      {{.fd = lifeline_.get(), .events = events}, {.fd = interruptions_.get(), .events = POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) < 0) {
    if (errno != EINTR) return false;
  }
  return watched[0].revents != 0;
}

bool PrivateDaemon::wait_until_ready() {
  if (!await_lifeline(POLLIN)) return false;
  std::array<std::byte, 1> buffer{};
  const std::optional<os::ReceivedMessage> message = os::receive_message(lifeline_, buffer);
  return message && !message->bytes.empty();
}

// A daemon that exits has said why itself, if there was anything to say.
void PrivateDaemon::report_exit(int wait_status) {
  pid_ = 0;
  has_refused_simulator_ = has_simulator_ && shell_status(wait_status) == kExitBadUsage;
  if (!WIFSIGNALED(wait_status)) return;
  os::log(os::LogLevel::kError, std::string{"the daemon died: "} + strsignal(WTERMSIG(wait_status)));
}

}  // namespace rocemu::command
