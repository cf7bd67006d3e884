// `rocemu daemon`: puts devices, ports and the control socket together, and runs the engine.
#include <fmt/format.h>
#include <sys/resource.h>

#include "emulator/host/engine.hpp"
#include "emulator/os/log.hpp"
#include "tools/command/commands.hpp"
#include "tools/command/network.hpp"
#include "tools/command/signals.hpp"

namespace rocemu::command {
namespace {

/// Every client takes several descriptors, and the usual soft limit of 1,024 is only there for select().
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int execute(const Daemon& daemon) {
  if (daemon.log_level) setenv(os::kLogVariable, daemon.log_level->c_str(), 1);
  const DeviceOptions& options = daemon.device_options;
  // Closed last, which tells its other end that the capture is whole.
  const os::UniqueFd lifeline{daemon.lifeline.value_or(-1)};

  // A capture that cannot be written must end with a message, and not end the daemon.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(signal, SIG_IGN);
  raise_descriptor_limit();

  // First, so that a second daemon started by mistake does not overwrite the first one's capture.
  host::Listener::clear_name(daemon.socket);
  host::LiveCapture capture;
  if (options.capture) capture.start(*options.capture);

  // Only now, because opening a pipe waits for its reader, and that wait must be interruptible.
  const SignalQueue stop_signals{std::array{SIGTERM, SIGINT}};

  host::Poller poller;
  Network network{options, poller, capture};
  host::Adapters& adapters = network.adapters();
  host::ControlServer server{{daemon.socket, daemon.group, options.maps_private},
                             adapters,
                             network.rules(),
                             capture,
                             poller,
                             random_word};
  host::Engine engine{adapters, server, poller, {{options.cpus, options.polls_purely}, options.has_threads}};
  const auto stop = [&engine] { engine.stop(); };
  const host::Poller::Watch signal_watch{poller, stop_signals.descriptor(), EPOLLIN, stop};

  std::optional<host::Poller::Watch> lifeline_watch;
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
