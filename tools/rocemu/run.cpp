// `rocemu run`, as the user's shell sees it: it relays signals to the supervisor and exits with its status.
#include <sys/wait.h>

#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/installation.hpp"
#include "tools/rocemu/processes.hpp"
#include "tools/rocemu/supervisor.hpp"

namespace rocemu::command {
namespace {

constexpr std::array kHandledSignals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};

/// A hang-up from the kernel goes to the session's leader alone, so only the two keys count.
bool is_from_terminal(const signalfd_siginfo& signal) {
  return signal.ssi_code == SI_KERNEL && (signal.ssi_signo == SIGINT || signal.ssi_signo == SIGQUIT);
}

/// A shell only abandons its script after Ctrl-C if the child died of the signal too.
void die_of_interrupt() {
  sigset_t interrupt{};
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  std::ignore = raise(SIGINT);
}

}  // namespace

int execute(const RunCommand& run) {
  if (run.log_level) setenv(os::kLogVariable, run.log_level->c_str(), 1);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  const os::SignalQueue signals{kHandledSignals};
  std::pair<os::UniqueFd, os::UniqueFd> relay = os::open_socket_pair();
  const pid_t supervisor = start_child([&] {
    relay.first.reset();
    return supervise_command(run, relay.second, signals);
  });
  relay.second.reset();

  bool interrupted_by_key = false;
  int wait_status = 0;
  while (waitpid(supervisor, &wait_status, WNOHANG) == 0) {
    const signalfd_siginfo signal = signals.take();
    if (signal.ssi_signo == SIGCHLD) continue;
    const RelayedSignal relayed{.number = static_cast<int>(signal.ssi_signo),
                                .from_terminal = is_from_terminal(signal) ? 1 : 0};
    interrupted_by_key |= is_from_terminal(signal);
    os::send_message(relay.first, os::bytes_of(relayed));
  }
  const int status = shell_status(wait_status);
  if (interrupted_by_key && status == 128 + SIGINT) die_of_interrupt();
  return status;
}

int execute(const DemoCommand& demo) {
  RunCommand run = demo.run;
  run.command = {demo_program()};
  if (demo.json) run.command.emplace_back("--json");
  const int status = execute(run);
  return status == kExitRunFailed ? kExitBadUsage : status;
}

}  // namespace rocemu::command
