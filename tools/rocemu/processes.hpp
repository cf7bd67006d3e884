// Starting and ending child processes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace rocemu::command {

/// Forks a child that exits with the result of `body`. The child never returns into the caller's code.
pid_t start_child(const std::function<int()>& body);

/// Replaces this process, searching PATH. Returns only if it cannot, with the status that a shell gives then.
int replace_process(std::vector<std::string> command);

/// A wait status as a shell reports it: 128 plus the number, for a signal.
int shell_status(int wait_status);

/// Ends every descendant of this process, which must be a subreaper with SIGCHLD blocked: first by
/// waiting a moment, then with SIGTERM, then with SIGKILL.
void end_descendants();

/// Waits a moment for the children to exit by themselves, other than `except`.
void let_children_finish(pid_t except);

/// Adds to a variable whose items are separated by colons. Choose the end at which the user's own items win.
void add_to_list(const char* variable, const std::string& item, bool at_front);

}  // namespace rocemu::command
