// `rocemu daemon`: puts devices, ports and the control socket together, and runs the engine.
#include <fmt/format.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "dpdk_port/ring_switch.hpp"
#include "emulator/host/capturing_port.hpp"
#include "emulator/host/engine.hpp"
#include "emulator/os/log.hpp"
#include "tools/command/commands.hpp"
#include "tools/command/signals.hpp"

namespace rocemu::command {
namespace {

/// Each device numbers its QPs from its own multiple of this.
constexpr std::uint32_t kQpNumberSpacing = 0x100;

std::uint32_t random_word() {
  std::uint32_t word = 0;
  os::checked(getrandom(&word, sizeof word, 0), "cannot get random bytes");
  return word;
}

device::DeviceConfig switch_device(const net::SwitchPlan& plan, std::uint32_t index, std::uint32_t mtu) {
  const net::SwitchPlan::Station& station = plan.stations()[index];
  return {.name = fmt::format("rocemu{}", index),
          .port = {.mac = station.mac,
                   // Most programs take GID 0 by default, and scripts written for soft-RoCE pass 1.
                   .gids = {station.ipv4, station.ipv4, station.ipv6},
                   .mtu = mtu,
                   .find_neighbour =
                       [&plan](const wire::IpAddress& address) { return plan.find_neighbour(address); }},
          .random = random_word,
          .first_qpn = (index + 1) * kQpNumberSpacing};
}

/// Every client takes several descriptors, and the usual soft limit of 1,024 is only there for select().
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int execute(const Daemon& daemon) {
  const DeviceOptions& options = daemon.device_options;
  // Closed last, which tells its other end that the capture is whole.
  const os::UniqueFd lifeline{daemon.lifeline.value_or(-1)};

  // A capture that cannot be written must end with a message, and not end the daemon.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(signal, SIG_IGN);
  raise_descriptor_limit();

  // First, so that a second daemon started by mistake does not overwrite the first one's capture.
  host::Listener::clear_name(daemon.socket);
  std::optional<capture::CaptureWriter> capture;
  if (options.capture) {
    capture.emplace(*options.capture,
                    [](const std::string& message) { os::log(os::LogLevel::kError, message); });
  }

  // Only now, because opening a pipe waits for its reader, and that wait must be interruptible.
  const SignalQueue stop_signals{std::array{SIGTERM, SIGINT}};

  const net::SwitchPlan plan{options.devices};
  const dpdk::Eal eal{dpdk::RingSwitch::memory_needed(plan)};
  dpdk::RingSwitch ring_switch{eal, plan};
  std::deque<host::CapturingPort> capturing_ports;
  host::Adapters adapters;
  for (std::uint32_t index = 0; index < options.devices; ++index) {
    net::Port& port = ring_switch.port(index);
    adapters.emplace_back(switch_device(plan, index, options.mtu),
                          capture ? capturing_ports.emplace_back(port, *capture) : port);
  }

  host::Poller poller;
  host::ControlServer server{daemon.socket, adapters, poller, random_word};
  host::Engine engine{adapters, server, poller};
  const auto stop = [&engine] { engine.stop(); };
  const host::Poller::Watch signal_watch{poller, stop_signals.descriptor(), EPOLLIN, stop};

  std::optional<host::Poller::Watch> lifeline_watch;
  if (lifeline) {
    lifeline_watch.emplace(poller, lifeline, EPOLLIN, stop);
    os::send_message(lifeline, os::bytes_of(abi::Done{}));
  } else {
    os::log(os::LogLevel::kInfo, fmt::format("serving {} devices at {}", options.devices, daemon.socket));
  }
  os::never_wait_to_log();
  engine.run();
  return 0;
}

}  // namespace rocemu::command
