// `rocemu sweep`: runs a command once to find its calls that can fail, and then once with each of them
// failing.
#include <fmt/format.h>
#include <poll.h>

#include <csignal>
#include <map>

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/os/log.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/output_file.hpp"
#include "tools/rocemu/progress.hpp"
#include "tools/rocemu/remote_daemon.hpp"
#include "tools/rocemu/sweep_job.hpp"
#include "tools/rocemu/sweep_report.hpp"

namespace rocemu::command {
namespace {

using std::chrono::nanoseconds;

/// Runs jobs side by side. `on_result` gets each one's index and result as it ends.
class JobPool {
 public:
  explicit JobPool(unsigned jobs)
      : is_isolated_{jobs > 1 && can_isolate_jobs()}, jobs_{is_isolated_ ? jobs : 1} {
    if (jobs_ < jobs)
      os::log(os::LogLevel::kWarn,
              "the runs go one at a time, because they cannot have a network namespace each, and would take "
              "each other's TCP ports");
  }

  bool is_isolated() const { return is_isolated_; }

  template <typename OnResult>
  void run(std::span<const RunCommand> runs, nanoseconds timeout, OnResult on_result) {
    for (std::size_t next = 0; next < runs.size() || !running_.empty();) {
      for (; next < runs.size() && running_.size() < jobs_; ++next)
        running_.try_emplace(next, runs[next], is_isolated_, timeout);
      wait_for_any();
      for (auto each = running_.begin(); each != running_.end();) {
        std::optional<JobResult> result = each->second.advance();
        if (result) on_result(each->first, std::move(*result));
        each = result ? running_.erase(each) : std::next(each);
      }
    }
  }

 private:
  void wait_for_any() const {
    const auto now = std::chrono::steady_clock::now();
    auto until = now + std::chrono::minutes{1};
    std::vector<pollfd> outputs;
    for (const auto& [index, job] : running_) {
      outputs.push_back({.fd = job.descriptor().get(), .events = POLLIN});
      until = std::min(until, std::max(job.deadline(), now));
    }
    poll(outputs.data(), outputs.size(),
         static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(until - now).count()));
  }

  bool is_isolated_;
  unsigned jobs_;
  std::map<std::size_t, SweepJob> running_;
};

/// Only leaks are checked. The other checks would change the timing and sizes that a repeated run has.
RunCommand plain_run(const SweepCommand& sweep) {
  return {.log_level = sweep.log_level,
          .device_options = sweep.device_options,
          .command = sweep.command,
          .is_quiet = true,
          .checks = {.options = {abi::RunOption::kCheck, abi::RunOption::kReportCrashes},
                     .enabled = {abi::Check::kLeak}}};
}

JobResult run_unharmed(const SweepCommand& sweep, JobPool& pool) {
  RunCommand run = plain_run(sweep);
  run.checks.options.set(abi::RunOption::kListCalls);
  JobResult first;
  pool.run({&run, 1}, sweep.timeout.value_or(std::chrono::minutes{10}),
           [&](std::size_t /*index*/, JobResult result) { first = std::move(result); });
  if (!first.has_timed_out && first.status == 0) return first;

  if (!first.output.empty())
    os::log(os::LogLevel::kError,
            "the command's output ends:\n" + first.output.substr(0, first.output.find_last_not_of('\n') + 1));
  throw std::runtime_error{fmt::format(
      "the command fails by itself, so there is nothing to sweep: it {}{}",
      first.has_timed_out ? "has not ended within --timeout" : fmt::format("exits with {}", first.status),
      pool.is_isolated() ? ". If it needs this machine's network, use --jobs 1" : "")};
}

Json calls_to_fail(const SweepCommand& sweep, const JobResult& first) {
  Json calls = Json::array();
  std::ranges::copy_if(first.report.at("calls"), std::back_inserter(calls), [&](const Json& call) {
    return sweep.verbs.empty() ||
           std::ranges::find(sweep.verbs, text_of(call.at("verb"))) != sweep.verbs.end();
  });
  if (calls.empty())
    throw std::runtime_error{sweep.verbs.empty()
                                 ? "the command makes no verbs or rdma_cm call, so there is nothing to sweep"
                                 : "the command makes none of the calls that --verb names"};
  return calls;
}

Json fail_each_call(const SweepCommand& sweep, JobPool& pool, const JobResult& first) {
  const Json calls = calls_to_fail(sweep, first);
  std::vector<RunCommand> runs(calls.size(), plain_run(sweep));
  for (std::size_t index = 0; index < calls.size(); ++index)
    runs[index].device_options.arguments.push_back("--fault=" + rule_for(calls[index]));
  const nanoseconds timeout = sweep.timeout.value_or(
      std::max<nanoseconds>(std::chrono::round<nanoseconds>(10 * first.time), std::chrono::seconds{10}));

  Json results(calls.size(), nullptr);
  std::size_t done = 0;
  std::size_t findings = 0;
  Progress progress{/*prints_meanwhile=*/false};
  os::log(os::LogLevel::kWarn, fmt::format("failing {} in turn, with {:.3g} s for each run",
                                           analysis::counted(calls.size(), "call site"),
                                           std::chrono::duration<double>{timeout}.count()));
  pool.run(runs, timeout, [&](std::size_t index, const JobResult& job) {
    if (!job.has_timed_out && job.report.is_null())
      throw std::runtime_error{"a run could not start: " + job.output.substr(0, job.output.find('\n'))};
    results[index] = judge_job(sweep, calls[index], job, first);
    findings += is_finding(results[index]) ? 1U : 0U;
    progress.show_or_log(
        fmt::format("{} of {} runs are done, and {} hung or crashed", ++done, calls.size(), findings));
  });
  return {{"command", sweep.command},
          {"timeout_seconds", std::chrono::duration<double>{timeout}.count()},
          {"findings", findings},
          {"results", results}};
}

}  // namespace

int execute(const SweepCommand& sweep) {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  std::optional<OutputFile> junit;
  if (sweep.junit) junit.emplace(*sweep.junit);
  JobPool pool{sweep.jobs};
  const Json report = fail_each_call(sweep, pool, run_unharmed(sweep, pool));
  if (junit) junit->write(sweep_junit(report));
  print(sweep.json ? report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n' : sweep_table(report));
  return report.at("findings") != 0 ? kExitFinding : 0;
}

}  // namespace rocemu::command
