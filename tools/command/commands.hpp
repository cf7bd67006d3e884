// Each command returns the process's exit status, or throws with one line for the user.
#pragma once

#include "tools/command/command_line.hpp"

namespace rocemu::command {

inline constexpr int kExitFinding = 1;
inline constexpr int kExitBadUsage = 2;
/// `run` passes on its command's status, so its own failures need one that commands do not use.
inline constexpr int kExitRunFailed = 125;

int execute(const Print& print);
int execute(const Daemon& daemon);
int execute(const Run& run);
int execute(const Demo& demo);
int execute(const Show& show);
int execute(const KillQp& fault);
int execute(const RemoveDevice& fault);
int execute(const SetLink& link);
int execute(const Inspect& inspect);
int execute(const Replay& replay);

}  // namespace rocemu::command
