#include "dpdk_port/eal.hpp"

#include <fmt/format.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include "dpdk_port/locked_memory.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::dpdk {
namespace {

/// The memory for DPDK's own structures.
constexpr std::size_t kBaseMegabytes = 32;

/// DPDK would pin the engine to one CPU, but the engine must be free to move away from its clients.
std::string allowed_cpus() {
  cpu_set_t set{};
  if (sched_getaffinity(0, sizeof set, &set) != 0) return "0";
  std::vector<std::size_t> cpus;
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return fmt::format("{}", fmt::join(cpus, ","));
}

/// The first error that DPDK has logged since it was last asked to do something. Later ones follow from it.
struct LoggedError {
  static LoggedError& get() {
    static LoggedError error;
    return error;
  }

  void note(std::string_view line) {
    const std::scoped_lock lock{mutex};
    if (text.empty()) text = line;
  }

  std::string peek() {
    const std::scoped_lock lock{mutex};
    return text;
  }

  std::string take() {
    const std::scoped_lock lock{mutex};
    return std::exchange(text, {});
  }

  std::mutex mutex;
  std::string text;
};

/// By default DPDK writes to standard output and to syslog, and complains of things that do no harm here.
void redirect_log() {
  const auto write = [](void* /*cookie*/, const char* text, std::size_t size) {
    std::string_view line{text, size};
    line = line.substr(0, line.find_last_not_of('\n') + 1);
    const bool is_harmless =
        line.find("runtime") != std::string_view::npos || line.find("/dev/null") != std::string_view::npos;
    if (rte_log_cur_msg_loglevel() <= int{RTE_LOG_ERR} && !is_harmless)
      LoggedError::get().note(line.substr(0, line.find('\n')));
    os::log(os::LogLevel::kDebug, fmt::format("DPDK: {}", line));
    return static_cast<ssize_t>(size);
  };
  rte_openlog_stream(fopencookie(nullptr, "w", {.write = write}));
}

std::size_t free_hugepage_bytes() {
  std::size_t bytes = 0;
  std::error_code has_none;
  for (const auto& size : std::filesystem::directory_iterator{"/sys/kernel/mm/hugepages", has_none}) {
    std::size_t pages = 0;
    std::ifstream{size.path() / "free_hugepages"} >> pages;
    const std::string name = size.path().filename();  // Such as hugepages-2048kB.
    bytes += pages * std::stoul(name.substr(name.find('-') + 1)) << 10U;
  }
  return bytes;
}

std::size_t megabytes_for(const Eal::Settings& settings) {
  return kBaseMegabytes + (settings.memory_bytes >> 20U);
}

std::vector<std::string> arguments_for(const Eal::Settings& settings, bool has_hugepages) {
  std::vector<std::string> arguments{"rocemu", "--no-telemetry", fmt::format("-m{}", megabytes_for(settings)),
                                     settings.pci_device ? "--allow=" + *settings.pci_device : "--no-pci"};
  const auto add = [&](std::initializer_list<std::string> more) { arguments.insert(arguments.end(), more); };
  if (has_hugepages) {
    // All memory is in one file, since vhost must hand each file to its peer.
    add({"--in-memory", "--single-file-segments"});
  } else {
    add({"--no-huge", "--no-shconf"});
  }
  // A NIC with no IOMMU needs physical addresses, and DPDK knows when that is so.
  if (!settings.pci_device || !has_hugepages) add({"--iova-mode=va"});
  const auto chooses_cpus = [](const std::string& word) {
    return word.starts_with("-l") || word.starts_with("-c") || word.starts_with("--lcores");
  };
  if (std::ranges::none_of(settings.more_arguments, chooses_cpus))
    add({fmt::format("--lcores=0@({})", allowed_cpus())});
  arguments.insert(arguments.end(), settings.more_arguments.begin(), settings.more_arguments.end());
  return arguments;
}

std::vector<std::uint16_t> port_ids() {
  std::vector<std::uint16_t> ids;
  for (std::uint16_t id = 0; id < RTE_MAX_ETHPORTS; ++id) {
    if (rte_eth_dev_is_valid_port(id) != 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace

Eal::Eal(const Settings& settings)
    : pci_device_{settings.pci_device},
      megabytes_{megabytes_for(settings)},
      has_hugepages_{settings.wants_hugepages && free_hugepage_bytes() >> 20U >= megabytes_} {
  if (pci_device_) raise_memlock_limit();
  redirect_log();
  // DPDK makes a runtime directory even when it will put nothing there, and carries on if it cannot.
  setenv("RUNTIME_DIRECTORY", "/dev/null", 1);

  std::vector<std::string> arguments = arguments_for(settings, has_hugepages_);
  os::log(os::LogLevel::kDebug,
          fmt::format("DPDK starts with {}", fmt::join(std::span{arguments}.subspan(1), " ")));
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  // For an argument that it does not know, DPDK would print its whole usage.
  const std::unique_ptr<FILE, int (*)(FILE*)> nowhere{std::fopen("/dev/null", "we"), std::fclose};
  FILE* const output = std::exchange(stdout, nowhere ? nowhere.get() : stdout);
  FILE* const errors = std::exchange(stderr, nowhere ? nowhere.get() : stderr);
  const int result = rte_eal_init(static_cast<int>(pointers.size()), pointers.data());
  stdout = output;
  stderr = errors;
  if (result < 0 && pci_device_ && settings.more_arguments.empty()) throw_pci_error();
  if (result < 0)
    throw_last_error(settings.more_arguments.empty() ? "cannot start DPDK"
                                                     : "cannot start DPDK with that --eal");
  if (!pci_device_) LoggedError::get().take();
}

// memif never takes its listening socket back from the interrupt thread, which would crash on it once DPDK's
// memory is unmapped. The process is about to end, which frees everything anyway.
Eal::~Eal() {
  if (!has_had_memif_) rte_eal_cleanup();
}

std::uint16_t Eal::add_virtual_device(const std::string& specification) const {
  const std::vector<std::uint16_t> before = port_ids();
  const std::size_t comma = specification.find(',');
  const std::string name = specification.substr(0, comma);
  const std::string options = comma != std::string::npos ? specification.substr(comma + 1) : "";
  rte_errno = -rte_eal_hotplug_add("vdev", name.c_str(), options.c_str());
  for (const std::uint16_t id : port_ids()) {
    if (std::ranges::find(before, id) != before.end()) continue;
    LoggedError::get().take();
    has_had_memif_ |= name.starts_with("net_memif");
    return id;
  }
  throw_last_error(fmt::format("cannot make the port {}{}", name,
                               name.starts_with("net_tap") ? ", which needs CAP_NET_ADMIN" : ""));
}

std::uint16_t Eal::pci_port() const {
  const std::vector<std::uint16_t> ids = port_ids();
  if (ids.empty()) throw_pci_error();
  LoggedError::get().take();
  return ids.front();
}

void Eal::throw_pci_error() const {
  const std::string device = pci_device_.value_or("");
  const std::string logged = LoggedError::get().peek();
  // A driver that has tried and failed says why.
  if (logged.empty()) {
    throw std::runtime_error{
        fmt::format("DPDK has no driver for {}: its drivers are plugins, and the package librte-meta-allpmds "
                    "has them all, but rocemu's archive can load none",
                    device)};
  }
  if (logged.find("DMA") != std::string::npos && !can_lock(megabytes_ << 20U)) {
    throw_last_error(
        fmt::format("DPDK cannot drive {}, as vfio must lock {} MiB or more: raise the limit with "
                    "`ulimit -l unlimited`, or LimitMEMLOCK=infinity for a service",
                    device, megabytes_));
  }
  throw_last_error(fmt::format(
      "DPDK cannot drive {}{}", device,
      has_hugepages_ ? "" : ", perhaps for want of hugepages (`dpdk-hugepages.py --setup 128M`)"));
}

void throw_last_error(std::string_view what) {
  const std::string logged = LoggedError::get().take();
  throw std::runtime_error{fmt::format("{}: {} (ROCEMU_LOG=debug shows DPDK's messages)", what,
                                       logged.empty() ? rte_strerror(rte_errno) : logged)};
}

}  // namespace rocemu::dpdk
