#include "tools/rocemu/sweep_job.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/processes.hpp"

namespace rocemu::command {
namespace {

/// An ordinary user needs a user namespace for this, and keeps the same ids in it.
bool enter_own_network() {
  if (unshare(CLONE_NEWNET) != 0) {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    const auto set = [](const char* file, const std::string& text) {
      return (std::ofstream{file} << text << std::flush).good();
    };
    if (!set("/proc/self/setgroups", "deny") || !set("/proc/self/uid_map", fmt::format("{0} {0} 1", user)) ||
        !set("/proc/self/gid_map", fmt::format("{0} {0} 1", group)))
      return false;
  }
  const os::UniqueFd any{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq loopback{.ifr_ifrn = {.ifrn_name = "lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  return ioctl(any.get(), SIOCSIFFLAGS, &loopback) == 0;
}

int become_run(const RunCommand& run, bool is_isolated, const os::UniqueFd& output, pid_t sweep) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(output.get(), stream);
  const os::UniqueFd nothing{os::checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null")};
  dup2(nothing.get(), STDIN_FILENO);
  if (is_isolated && !enter_own_network()) os::throw_errno("cannot make a network namespace");
  // Ctrl-C ends only the sweep. That ends this process, and its supervisor then ends the rest.
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != sweep) return kExitRunFailed;
  // A sweep can find many crashes, and the command that repeats one can still leave a core.
  const rlimit no_cores{};
  setrlimit(RLIMIT_CORE, &no_cores);
  // ASan would turn a crash into an exit status of 1.
  add_to_list("ASAN_OPTIONS", "abort_on_error=1", /*at_front=*/true);
  return execute(run);
}

std::string path_of(const os::UniqueFd& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

}  // namespace

bool can_isolate_jobs() {
  int status = 0;
  waitpid(start_child([] { return enter_own_network() ? 0 : 1; }), &status, 0);
  return status == 0;
}

SweepJob::SweepJob(RunCommand run, bool is_isolated, std::chrono::nanoseconds timeout)
    : report_{os::checked(memfd_create("rocemu-report", MFD_CLOEXEC), "cannot create a file for a report")} {
  std::array<int, 2> ends{};
  os::checked(pipe2(ends.data(), O_CLOEXEC), "cannot create a pipe");
  output_ = os::UniqueFd{ends[0]};
  const os::UniqueFd input{ends[1]};
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  run.checks.json = path_of(report_);
  pid_ = start_child([&, sweep = getpid()] { return become_run(run, is_isolated, input, sweep); });
  deadline_ = start_ + timeout;
}

std::optional<JobResult> SweepJob::advance() {
  constexpr std::size_t kMostKept = 4096;
  std::string piece(std::size_t{64} << 10U, '\0');
  const ssize_t size = read(output_.get(), piece.data(), piece.size());
  if (size > 0) {
    result_.output.append(piece, 0, static_cast<std::size_t>(size));
    result_.output.erase(0, result_.output.size() - std::min(result_.output.size(), kMostKept));
  }
  const auto now = std::chrono::steady_clock::now();
  if (size != 0) {
    if (now >= deadline_) {
      kill(pid_, SIGKILL);
      deadline_ = Deadline::max();
      result_.has_timed_out = true;
    }
    return std::nullopt;
  }

  int wait_status = 0;
  waitpid(pid_, &wait_status, 0);
  result_.status = shell_status(wait_status);
  result_.time = now - start_;
  result_.report = Json::parse(std::ifstream{path_of(report_)}, nullptr, /*allow_exceptions=*/false);
  if (result_.report.is_discarded()) result_.report = nullptr;
  return std::move(result_);
}

}  // namespace rocemu::command
