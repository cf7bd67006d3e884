#include "emulator/daemon/daemon.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <limits>
#include <tuple>
#include <utility>

#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/shortages.hpp"

namespace rocemu::daemon {
namespace {

/// Every client takes several descriptors, and the usual soft limit of 1,024 is only there for select().
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  // Once a process has threads, the kernel takes many milliseconds each time that it enlarges the descriptor
  // table. Opening a high descriptor enlarges it in advance.
  constexpr rlim_t kMostPrepared = 65536;
  const os::UniqueFd highest{fcntl(STDERR_FILENO, F_DUPFD, std::min(limit.rlim_cur, kMostPrepared) - 1)};
}

/// By default one `free` may return all the memory of a large client to the kernel, or merge all its small
/// blocks. Either would stall the engine. The control server trims the heap when no device is open.
void bound_work_of_free() {
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  mallopt(M_MXFAST, 0);
  // Setting the trim threshold also stops glibc from raising the mmap threshold by itself.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
}

DeviceSet open_devices(const Daemon::Settings& settings, std::unique_ptr<PortProvider> ports, Poller& poller,
                       const LiveCapture& capture) {
  // DPDK's interrupt thread aborts the process if it finds no descriptor left.
  constexpr std::size_t kDescriptorsOfDpdk = 8;
  require_descriptors(kDescriptorsOfDpdk);
  try {
    return DeviceSet{settings.devices, std::move(ports), poller, capture, settings.random};
  } catch (const std::exception& error) {
    rethrow_with_shortage(error);
  }
}

}  // namespace

void Daemon::prepare_process() {
  require_proc();
  // A capture that cannot be written must end with a message, and not end the daemon.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(signal, SIG_IGN);
  raise_descriptor_limit();
  bound_work_of_free();
}

// The socket is checked first, so that a second daemon started by mistake does not overwrite the capture of
// the first.
Daemon::InitialCapture::InitialCapture(const Settings& settings) {
  Listener::clear_name(settings.control.socket_path);
  if (settings.capture) start(*settings.capture);
}

Daemon::Daemon(const Settings& settings, std::unique_ptr<PortProvider> ports)
    : cluster_{std::make_shared<Cluster>(settings.has_cluster ? settings.devices.specs
                                                              : std::vector<DeviceSpec>{})},
      capture_{settings},
      stop_signals_{settings.stop_signals},
      devices_{open_devices(settings, std::move(ports), poller_, capture_)},
      server_{settings.control, devices_, cluster_, capture_, poller_, settings.random},
      engine_{devices_.adapters(), server_, poller_, settings.engine, devices_.simulator()} {
  capture_.follow(devices_.simulator());
  stop_on(stop_signals_.descriptor());
}

void Daemon::stop_on(const os::UniqueFd& descriptor) {
  stop_watches_.emplace_back(poller_, descriptor, EPOLLIN, [this] { engine_.stop(); });
}

void Daemon::step(Time now) {
  server_.set_clock([now] { return now; });
  poller_.poll();
  engine_.turn(now);
}

}  // namespace rocemu::daemon
