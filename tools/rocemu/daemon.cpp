// `rocemu daemon`, which is also the process behind a private daemon.
#include "emulator/daemon/daemon.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>

#include <csignal>

#include "dpdk_port/ports.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/placement.hpp"
#include "emulator/os/socket.hpp"
#include "tools/rocemu/commands.hpp"

namespace rocemu::command {
namespace {

void restore_default_action(std::initializer_list<int> signals) {
  sigset_t set{};
  sigemptyset(&set);
  for (const int signal : signals) {
    std::ignore = std::signal(signal, SIG_DFL);
    sigaddset(&set, signal);
  }
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

/// Only the engine watches the lifeline, and a capture's pipe can block the daemon before or after the engine
/// runs. So when the parent dies, the daemon has a moment to stop in good order, and then an alarm ends it.
void never_outlive_parent(const os::UniqueFd& lifeline) {
  constexpr unsigned kGraceSeconds = 2;
  restore_default_action({SIGTERM, SIGINT, SIGALRM, SIGUSR1});
  std::ignore = std::signal(SIGUSR1, [](int /*signal*/) { alarm(kGraceSeconds); });
  prctl(PR_SET_PDEATHSIG, SIGUSR1);
  pollfd hung_up{.fd = lifeline.get()};
  if (poll(&hung_up, 1, 0) > 0) alarm(kGraceSeconds);
}

}  // namespace

int execute(const DaemonCommand& command) {
  if (command.log_level) setenv(os::kLogVariable, command.log_level->c_str(), 1);
  // The lifeline is closed after the daemon is destroyed, which tells the parent that the capture is whole.
  const os::UniqueFd lifeline{command.lifeline.value_or(-1)};
  if (lifeline) never_outlive_parent(lifeline);

  daemon::Daemon::Settings settings = command.device_options.daemon;
  settings.control.socket_path = command.socket;
  settings.control.group = command.group;
  if (lifeline) settings.control.key = os::own_key();
  settings.stop_signals = {SIGTERM, SIGINT};
  daemon::Daemon::prepare_process();
  daemon::Daemon daemon{settings, dpdk::make_ports(command.device_options.ports)};
  if (lifeline) {
    daemon.stop_on(lifeline);
    os::send_message(lifeline, os::bytes_of(abi::Done{}));
  } else {
    os::log(os::LogLevel::kInfo, fmt::format("listening at {}", command.socket));
  }
  os::never_wait_to_log();
  daemon.run();
  os::log(os::LogLevel::kInfo, "stopped");
  return 0;
}

}  // namespace rocemu::command
