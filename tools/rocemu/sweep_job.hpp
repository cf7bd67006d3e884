// One run of the swept command, in a process of its own that acts as `rocemu run`.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "emulator/os/json.hpp"
#include "emulator/os/unique_fd.hpp"
#include "tools/rocemu/command_line.hpp"

namespace rocemu::command {

struct JobResult {
  /// As a shell reports it. It means nothing if the run has timed out.
  int status = 0;
  bool has_timed_out = false;
  std::chrono::duration<double> time{};
  /// The report of `run --json`, or null if the run has not come that far.
  Json report;
  /// The end of what the command has printed.
  std::string output;
};

/// Whether this process may give a run a network namespace of its own.
bool can_isolate_jobs();

class SweepJob {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// An isolated run has only its own loopback interface, so runs side by side can use the same TCP ports.
  SweepJob(RunCommand run, bool is_isolated, std::chrono::nanoseconds timeout);
  SweepJob(const SweepJob&) = delete;
  SweepJob& operator=(const SweepJob&) = delete;

  /// `advance` is due when this is readable, and at the deadline.
  const os::UniqueFd& descriptor() const { return output_; }
  Deadline deadline() const { return deadline_; }
  /// Reads the command's output, and ends the run if its time is up. Returns the result once every process of
  /// the run has gone.
  std::optional<JobResult> advance();

 private:
  os::UniqueFd report_;
  os::UniqueFd output_;
  pid_t pid_ = 0;
  Deadline start_ = std::chrono::steady_clock::now();
  Deadline deadline_ = Deadline::max();
  JobResult result_;
};

}  // namespace rocemu::command
