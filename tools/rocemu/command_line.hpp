// The command line, parsed and checked.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tools/rocemu/admin_options.hpp"
#include "tools/rocemu/capture_options.hpp"
#include "tools/rocemu/check_options.hpp"
#include "tools/rocemu/conform_options.hpp"
#include "tools/rocemu/host_options.hpp"
#include "tools/rocemu/sweep_options.hpp"

namespace rocemu::command {

/// Prints help, or the version.
struct PrintCommand {
  std::string text;
};

struct DaemonCommand {
  std::string socket;
  std::optional<gid_t> group;
  std::optional<std::string> log_level;
  DeviceOptions device_options;
  /// A socket to the process that started this daemon. It gets one message once the daemon is ready,
  /// and the daemon stops when it is closed.
  std::optional<int> lifeline;
};

struct RunCommand {
  /// The socket of a running daemon. Without one, a private daemon gets the device options.
  std::optional<std::string> socket;
  std::optional<std::string> log_level;
  DeviceOptions device_options;
  std::vector<std::string> command;
  /// Do not explain the command's failed QPs, or print notes.
  bool is_quiet = false;
  CheckOptions checks{};
};

/// `run`, with the demonstration program as the command.
struct DemoCommand {
  RunCommand run;
  bool json = false;
};

using AnyCommand =
    std::variant<PrintCommand, DaemonCommand, RunCommand, OnCommand, SysfsCommand, SweepCommand, DemoCommand,
                 StatusCommand, CountersCommand, QpCommand, WhyCommand, TopCommand, TraceCommand,
                 FaultCommand, LinkCommand, CaptureCommand, InspectCommand, ReplayCommand, ConformCommand>;

/// `arguments` leaves out the program's name. Throws with one line that says what is wrong.
AnyCommand parse_command_line(std::span<const std::string> arguments);

}  // namespace rocemu::command
