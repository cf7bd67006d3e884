// The process between `rocemu run` and its command.
//
// A process that is killed cannot clean up, so `run` leaves that to a child. The supervisor is the parent of
// the daemon and the command, adopts whatever the command leaves behind, and ends them all when the
// command exits or when its socket to `run` closes. For the same reason it owns the sysfs tree.
#pragma once

#include "emulator/os/signal_queue.hpp"
#include "tools/rocemu/command_line.hpp"

namespace rocemu::command {

/// What `run` sends to the supervisor for each signal that it gets.
struct RelayedSignal {
  int number = 0;
  /// The terminal signals the whole foreground group, so a command that is still in it has had this signal
  /// already.
  int from_terminal = 0;
};

/// Returns the status for `run`. `signals` is the queue that `run` made, and has SIGCHLD in it.
int supervise_command(const RunCommand& run, const os::UniqueFd& relay, const os::SignalQueue& signals);

}  // namespace rocemu::command
