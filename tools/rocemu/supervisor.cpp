#include "tools/rocemu/supervisor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstdlib>
#include <exception>

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/daemon/sysfs/server.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/placement.hpp"
#include "emulator/os/preload_obstacle.hpp"
#include "emulator/os/random.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/host_entry.hpp"
#include "tools/rocemu/installation.hpp"
#include "tools/rocemu/private_daemon.hpp"
#include "tools/rocemu/processes.hpp"
#include "tools/rocemu/remote_daemon.hpp"
#include "tools/rocemu/run_trace.hpp"

namespace rocemu::command {
namespace {

/// The client library, under a name that LD_PRELOAD can hold.
class PreloadName {
 public:
  PreloadName() : name_{verbs_library()} {
    // The loader splits the list at these, and has no way to escape them.
    if (name_.find_first_of(" :") == std::string::npos) return;
    file_ = os::UniqueFd{
        os::checked(open(name_.c_str(), O_RDONLY | O_CLOEXEC), "cannot open the client library")};
    name_ = fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
  }

  const std::string& get() const { return name_; }

 private:
  std::string name_;
  os::UniqueFd file_;
};

/// Makes launchers reach the nodes with no options, unless the user has chosen otherwise.
void offer_launcher() {
  add_to_list("PATH", own_executable().parent_path(), /*at_front=*/false);
  for (const char* variable : {"OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"})
    setenv(variable, "rocemu-ssh", 0);
}

/// Only root's command can become another user. The daemon finds the key in its environment.
abi::AccessKey choose_key(const RunCommand& run) {
  if (run.socket || geteuid() != 0) return os::own_key();
  const std::string key =
      fmt::format("{:08x}{:08x}{:08x}", os::random_word(), os::random_word(), os::random_word());
  setenv(abi::kKeyVariable, key.c_str(), 1);
  return abi::field_with<abi::AccessKey>(key);
}

pid_t start_command(const RunCommand& run, const std::string& socket, const sysfs::SysfsServer& sysfs,
                    const PreloadName& library, const RunTrace& trace, const sigset_t& mask) {
  const pid_t supervisor = getpid();
  return start_child([&] {
    if (own_view_of(socket) == abi::Selector{}) unsetenv(abi::kViewVariable);
    note_network_namespace();
    setenv(os::kSocketVariable, socket.c_str(), 1);
    setenv(abi::kTreeSocketVariable, sysfs.socket().c_str(), 1);
    if (const std::optional<std::string> settings = trace.variable())
      setenv(abi::kRunVariable, settings->c_str(), 1);
    add_to_list("LD_PRELOAD", library.get(), /*at_front=*/false);
    // A program built with AddressSanitizer otherwise refuses to start under any preload.
    add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", /*at_front=*/true);
    if (run.device_options.daemon.has_cluster) {
      enter_host(std::string{abi::kHeadNode});
      offer_launcher();
    }
    // If the supervisor is killed together with `run`, nothing else would end the command.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) return kExitRunFailed;
    const os::PreloadObstacle obstacle = os::find_preload_obstacle(run.command.front().c_str(), true, true);
    if (!obstacle.reason.empty() && os::is_logged(os::LogLevel::kWarn))
      os::tell_of(obstacle, run.command.front());
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return replace_process(run.command);
  });
}

/// The next signal from `run`, if one waits. The death of `run` reads as SIGKILL.
std::optional<RelayedSignal> next_relayed(const os::UniqueFd& relay, int flags = 0) {
  RelayedSignal signal;
  const ssize_t size = recv(relay.get(), &signal, sizeof signal, MSG_DONTWAIT | flags);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  return size == sizeof signal ? signal : RelayedSignal{.number = SIGKILL};
}

void forward_signal(const RelayedSignal& signal, pid_t command) {
  if (signal.from_terminal == 0) {
    kill(command, signal.number);
  } else if (getpgid(command) == command) {
    // The command has made a process group of its own, as `timeout` does, so the terminal's signal has missed
    // it.
    kill(-command, signal.number);
  }
}

/// Reaps what has exited, and returns the command's status if it is among them.
std::optional<int> reap(pid_t command, std::optional<PrivateDaemon>& daemon) {
  int status = 0;
  for (pid_t child = waitpid(-1, &status, WNOHANG); child > 0; child = waitpid(-1, &status, WNOHANG)) {
    if (child == command) return shell_status(status);
    if (!daemon || child != daemon->pid()) continue;
    daemon->report_exit(status);
    if (daemon->has_refused_simulator()) return kExitBadUsage;
  }
  return std::nullopt;
}

int wait_for_command(pid_t command, std::optional<PrivateDaemon>& daemon, const os::UniqueFd& relay,
                     const os::SignalQueue& signals, RunTrace& trace, sysfs::SysfsServer& sysfs) {
  while (true) {
    std::array<pollfd, 4> watched{{{.fd = relay.get(), .events = POLLIN},
                                   {.fd = signals.descriptor().get(), .events = POLLIN},
                                   {.fd = trace.descriptor().get(), .events = POLLIN},
                                   {.fd = sysfs.unserved_descriptor(), .events = POLLIN}}};
    poll(watched.data(), watched.size(), -1);
    sysfs.answer_waiting();
    if (const std::optional<RelayedSignal> signal = next_relayed(relay)) {
      forward_signal(*signal, command);
      if (signal->number == SIGKILL) return kExitRunFailed;
    }
    if (watched[1].revents != 0) signals.take();
    const std::optional<int> status = reap(command, daemon);
    trace.read_pending();
    if (status) return *status;
  }
}

bool is_daemon_gone(const abi::ErrnoError& error) {
  return error.error() == ECONNREFUSED || dynamic_cast<const os::DaemonGone*>(&error) != nullptr;
}

/// Stops the daemon, and returns `status` unless the daemon has refused its simulator. It hangs up on its
/// clients before it exits, so they can be the first to show that.
int stop_daemon(std::optional<PrivateDaemon>& daemon, int status) {
  if (!daemon) return status;
  daemon->stop();
  return daemon->has_refused_simulator() ? kExitBadUsage : status;
}

int run_command(const RunCommand& run, const os::UniqueFd& relay, const os::SignalQueue& signals) {
  const PreloadName library;
  const abi::AccessKey key = choose_key(run);
  std::optional<PrivateDaemon> daemon;
  std::string socket;
  bool is_ready = true;
  if (run.socket) {
    os::ControlClient{*run.socket}.call(abi::ListPorts{});  // Fails here, once, if there is no daemon.
    socket = os::UnixAddress::is_abstract(*run.socket) ? *run.socket
                                                       : std::filesystem::absolute(*run.socket).string();
    const os::UnixAddress still_fits{socket};
  } else {
    is_ready = daemon.emplace(run.device_options, relay).wait_until_ready();
    socket = daemon->socket();
  }
  // The signal stays on the socket, where it also cuts short the wait for the daemon to stop.
  if (const std::optional<RelayedSignal> early = next_relayed(relay, MSG_PEEK)) return 128 + early->number;
  if (!is_ready) return kExitRunFailed;

  std::optional<RunTrace> trace;
  try {
    trace.emplace(run, socket);
  } catch (const abi::ErrnoError& error) {
    if (!daemon || !is_daemon_gone(error)) throw;
    // A simulation can end the daemon as soon as that is ready. It has then said why.
    return stop_daemon(daemon, kExitRunFailed);
  }
  sysfs::SysfsServer sysfs{socket, own_view_of(socket), key};
  const pid_t command = start_command(run, socket, sysfs, library, *trace, signals.previous_mask());
  // The command stays in the group of `run`, for the terminal. The supervisor has to outlive that group.
  setpgid(0, 0);
  sysfs.start();
  const int status = wait_for_command(command, daemon, relay, signals, *trace, sysfs);
  // A server that a script has started in the background may be about to report its last findings.
  if (!run.checks.is_default()) let_children_finish(daemon ? daemon->pid() : 0);
  trace->read_last();
  return trace->conclude(stop_daemon(daemon, status));
}

}  // namespace

int supervise_command(const RunCommand& run, const os::UniqueFd& relay, const os::SignalQueue& signals) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Outside the foreground group, a message could stop the supervisor; with nobody reading, it could kill it.
  const os::SignalQueue ignored{std::array{SIGTTOU, SIGPIPE, SIGXFSZ}};
  const int status = run_command(run, relay, signals);
  end_descendants();
  return status;
}

}  // namespace rocemu::command
