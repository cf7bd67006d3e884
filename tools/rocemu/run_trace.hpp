// The daemon's trace of one `rocemu run`: its command's failed QPs, and what its processes report.
#pragma once

#include <optional>
#include <string>

#include "tools/rocemu/command_line.hpp"
#include "tools/rocemu/run_verdict.hpp"
#include "tools/rocemu/why.hpp"

namespace rocemu::command {

class RunTrace {
 public:
  RunTrace(const RunCommand& run, std::string daemon_socket);

  /// Readable when a record has arrived. It is empty if nothing is wanted, and once the daemon is gone.
  const os::UniqueFd& descriptor() const { return trace_; }
  /// The value of ROCEMU_RUN, if the command needs one.
  std::optional<std::string> variable() const;
  /// Handles the records that have arrived, without waiting for more.
  void read_pending();
  /// The command has ended. Reads the last records, for which the daemon must still run.
  void read_last();
  /// Returns the status for `run`.
  int conclude(int command_status) const;

 private:
  void await_last_records();

  std::string daemon_socket_;
  std::optional<FailurePrinter> failures_;
  std::optional<RunVerdict> verdict_;
  os::UniqueFd trace_;
};

}  // namespace rocemu::command
