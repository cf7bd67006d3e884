#include "emulator/daemon/shortages.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::daemon {
namespace {

std::string limit_on(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
}

std::string descriptor_shortage() {
  return fmt::format("descriptors have run out: `ulimit -n` is {}", limit_on(RLIMIT_NOFILE));
}

std::string thread_shortage() {
  return fmt::format(
      "no more processes or threads can be started: `ulimit -u` is {}, and the cgroup's pids.max or "
      "`ulimit -v` may be in the way too",
      limit_on(RLIMIT_NPROC));
}

bool can_open_descriptors(std::size_t count) {
  std::vector<os::UniqueFd> opened;
  while (opened.size() < count) {
    if (!opened.emplace_back(open("/", O_PATH | O_CLOEXEC))) return false;
  }
  return true;
}

bool can_start_thread() try {
  std::thread{[] {}}.join();
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace

std::string explain(const std::exception& error) {
  const auto* failed_call = dynamic_cast<const std::system_error*>(&error);
  const std::error_code code = failed_call != nullptr ? failed_call->code() : std::error_code{};
  if (code == std::errc::too_many_files_open)
    return fmt::format("{} ({})", error.what(), descriptor_shortage());
  if (code == std::errc::resource_unavailable_try_again)
    return fmt::format("{} ({})", error.what(), thread_shortage());
  return error.what();
}

void require_proc() {
  if (access("/proc/self/mem", F_OK) == 0) return;
  throw std::runtime_error{
      "/proc is not mounted, or is that of another pid namespace. The daemon reaches programs' memory "
      "through it"};
}

void require_descriptors(std::size_t count) {
  if (!can_open_descriptors(count)) throw std::runtime_error{descriptor_shortage()};
}

void rethrow_with_shortage(const std::exception& error) {
  const auto fail_for = [&](std::string_view shortage) {
    throw std::runtime_error{fmt::format("{}; {}", error.what(), shortage)};
  };
  if (!can_open_descriptors(2)) fail_for(descriptor_shortage());
  if (!can_start_thread()) fail_for(thread_shortage());
  if (access("/sys/devices/system/cpu", F_OK) != 0)
    fail_for("/sys is not mounted, and DPDK finds the CPUs there");
  throw;
}

}  // namespace rocemu::daemon
