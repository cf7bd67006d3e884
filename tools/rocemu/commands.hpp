// Each command returns the process's exit status, or throws with one line for the user.
#pragma once

#include "tools/rocemu/command_line.hpp"

namespace rocemu::command {

inline constexpr int kExitFinding = 1;
inline constexpr int kExitBadUsage = 2;
/// `run` and `on` pass on their command's status, so their own failures need one that commands do not use.
inline constexpr int kExitRunFailed = 125;

int execute(const PrintCommand& help);
int execute(const DaemonCommand& command);
int execute(const RunCommand& run);
int execute(const OnCommand& on);
int execute(const SysfsCommand& sysfs);
int execute(const SweepCommand& sweep);
int execute(const DemoCommand& demo);
int execute(const StatusCommand& show);
int execute(const CountersCommand& show);
int execute(const QpCommand& show);
int execute(const WhyCommand& show);
int execute(const TopCommand& top);
int execute(const TraceCommand& trace);
int execute(const FaultCommand& fault);
int execute(const CaptureCommand& capture);
int execute(const LinkCommand& link);
int execute(const InspectCommand& inspect);
int execute(const ReplayCommand& replay);
int execute(const ConformCommand& conform);

}  // namespace rocemu::command
