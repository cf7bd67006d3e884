#include "dpdk_port/eal.hpp"

#include <fmt/format.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "emulator/os/log.hpp"

namespace rocemu::dpdk {
namespace {

/// For DPDK's own structures.
constexpr std::size_t kBaseMegabytes = 32;

/// DPDK would pin the engine to one CPU, but it has to move out of its clients' way.
std::string allowed_cpus() {
  cpu_set_t set{};
  if (sched_getaffinity(0, sizeof set, &set) != 0) return "0";
  std::vector<std::size_t> cpus;
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return fmt::format("{}", fmt::join(cpus, ","));
}

/// By default DPDK writes to standard output and to syslog, and complains of things that do no harm here.
void redirect_log() {
  const auto write = [](void* /*cookie*/, const char* text, std::size_t size) {
    const std::string_view line{text, size};
    os::log(os::LogLevel::kDebug, fmt::format("DPDK: {}", line.substr(0, line.find_last_not_of('\n') + 1)));
    return static_cast<ssize_t>(size);
  };
  rte_openlog_stream(fopencookie(nullptr, "w", {.write = write}));
}

}  // namespace

Eal::Eal(std::size_t memory_bytes) {
  redirect_log();
  // DPDK makes a runtime directory even when it will put nothing there, and carries on if it cannot.
  setenv("RUNTIME_DIRECTORY", "/dev/null", 1);

  std::vector<std::string> arguments{"rocemu",
                                     "--no-pci",
                                     "--no-huge",
                                     "--no-shconf",
                                     "--no-telemetry",
                                     "--iova-mode=va",
                                     fmt::format("-m{}", kBaseMegabytes + (memory_bytes >> 20U)),
                                     fmt::format("--lcores=0@({})", allowed_cpus())};
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  if (rte_eal_init(static_cast<int>(pointers.size()), pointers.data()) < 0)
    throw_last_error("cannot start DPDK");
}

Eal::~Eal() { rte_eal_cleanup(); }

void throw_last_error(std::string_view what) {
  throw std::runtime_error{
      fmt::format("{}: {} (ROCEMU_LOG=debug shows DPDK's messages)", what, rte_strerror(rte_errno))};
}

}  // namespace rocemu::dpdk
