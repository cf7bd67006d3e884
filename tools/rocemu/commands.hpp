// Each command returns the process's exit status, or throws with one line for the user.
#pragma once

#include "tools/rocemu/command_line.hpp"

namespace rocemu::command {

inline constexpr int kExitFinding = 1;
inline constexpr int kExitBadUsage = 2;
/// `run` passes on its command's status, so its own failures need one that commands do not use.
inline constexpr int kExitRunFailed = 125;

int execute(const Print& help);
int execute(const Daemon& daemon);
int execute(const Run& run);
int execute(const Demo& demo);
int execute(const ShowStatus& show);
int execute(const ShowCounters& show);
int execute(const ShowQps& show);
int execute(const ShowWhy& show);
int execute(const Top& top);
int execute(const Trace& trace);
int execute(const Fault& fault);
int execute(const SwitchCapture& capture);
int execute(const SetLink& link);
int execute(const Inspect& inspect);
int execute(const Replay& replay);

}  // namespace rocemu::command
