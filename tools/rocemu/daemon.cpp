// `rocemu daemon`: puts devices, ports and the control socket together, and runs the engine.
#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "emulator/daemon/engine/engine.hpp"
#include "emulator/daemon/shortages.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/signal_queue.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/network.hpp"

namespace rocemu::command {
namespace {

/// Every client takes several descriptors, and the usual soft limit of 1,024 is only there for select().
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  // Once a process has threads, the kernel takes many milliseconds each time that it enlarges the table.
  constexpr rlim_t kMostPrepared = 65536;
  const os::UniqueFd highest{fcntl(STDERR_FILENO, F_DUPFD, std::min(limit.rlim_cur, kMostPrepared) - 1)};
}

/// By default one `free` may give back all that a large client has left, or merge all its small blocks.
/// Either holds the engine for long. The control server trims the heap when that harms nobody.
void bound_work_of_free() {
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  mallopt(M_MXFAST, 0);
  // Setting the first also stops this one from growing by itself.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
}

void restore_default_action(std::initializer_list<int> signals) {
  sigset_t set{};
  sigemptyset(&set);
  for (const int signal : signals) {
    std::ignore = std::signal(signal, SIG_DFL);
    sigaddset(&set, signal);
  }
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

/// Only the engine watches the lifeline, and a capture's pipe can hold the daemon up before that runs or
/// after. So when the starter dies, the daemon has a moment to stop in good order, and then an alarm ends it.
void never_outlive_starter(const os::UniqueFd& lifeline) {
  constexpr unsigned kGraceSeconds = 2;
  restore_default_action({SIGTERM, SIGINT, SIGALRM, SIGUSR1});
  std::ignore = std::signal(SIGUSR1, [](int /*signal*/) { alarm(kGraceSeconds); });
  prctl(PR_SET_PDEATHSIG, SIGUSR1);
  pollfd hung_up{.fd = lifeline.get()};
  if (poll(&hung_up, 1, 0) > 0) alarm(kGraceSeconds);
}

Network start_network(const DeviceOptions& options, daemon::Poller& poller,
                      const daemon::LiveCapture& capture) try {
  return Network{options, poller, capture};
} catch (const std::exception& error) {
  rethrow_with_shortage(error);
}

}  // namespace

int execute(const DaemonCommand& daemon) {
  if (daemon.log_level) setenv(os::kLogVariable, daemon.log_level->c_str(), 1);
  const DeviceOptions& options = daemon.device_options;
  // Closed last, which tells its other end that the capture is whole.
  const os::UniqueFd lifeline{daemon.lifeline.value_or(-1)};
  if (lifeline) never_outlive_starter(lifeline);
  require_proc();

  // A capture that cannot be written must end with a message, and not end the daemon.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(signal, SIG_IGN);
  raise_descriptor_limit();
  bound_work_of_free();

  // First, so that a second daemon started by mistake does not overwrite the first one's capture.
  daemon::Listener::clear_name(daemon.socket);
  daemon::LiveCapture capture;
  if (options.capture) capture.start(*options.capture);

  // Only now, because opening a pipe waits for its reader, and that wait must be interruptible.
  const SignalQueue stop_signals{std::array{SIGTERM, SIGINT}};

  daemon::Poller poller;
  // DPDK's interrupt thread aborts the process if it finds none left.
  constexpr std::size_t kDescriptorsOfDpdk = 8;
  require_descriptors(kDescriptorsOfDpdk);
  Network network = start_network(options, poller, capture);
  daemon::Adapters& adapters = network.adapters();
  daemon::ControlServer server{{daemon.socket, daemon.group, options.maps_private},
                               adapters,
                               network.rules(),
                               capture,
                               poller,
                               random_word};
  daemon::Engine engine{
      adapters, server, poller, {{options.cpus, options.polls_purely}, options.has_threads}};
  const auto stop = [&engine] { engine.stop(); };
  const daemon::Poller::Watch signal_watch{poller, stop_signals.descriptor(), EPOLLIN, stop};

  std::optional<daemon::Poller::Watch> lifeline_watch;
  if (lifeline) {
    lifeline_watch.emplace(poller, lifeline, EPOLLIN, stop);
    os::send_message(lifeline, os::bytes_of(abi::Done{}));
  } else {
    os::log(os::LogLevel::kInfo, fmt::format("listening at {}", daemon.socket));
  }
  os::never_wait_to_log();
  engine.run();
  os::log(os::LogLevel::kInfo, "stopped");
  return 0;
}

}  // namespace rocemu::command
