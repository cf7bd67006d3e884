// The command line, parsed and checked.
#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "emulator/abi/control.hpp"
#include "tools/command/capture_options.hpp"

namespace rocemu::command {

/// Help, or the version.
struct Print {
  std::string text;
};

struct Daemon {
  std::string socket;
  std::optional<gid_t> group;
  std::optional<std::string> log_level;
  DeviceOptions device_options;
  /// A socket to the process that started this daemon. It gets one message once the daemon is ready,
  /// and the daemon stops when it is closed.
  std::optional<int> lifeline;
};

struct Run {
  /// A running daemon. Without one, a private daemon gets the device options.
  std::optional<std::string> socket;
  std::optional<std::string> log_level;
  DeviceOptions device_options;
  std::vector<std::string> command;
};

/// `run`, with the demonstration program as the command.
struct Demo {
  Run run;
  bool json = false;
};

struct Show {
  abi::Report::Subject subject{};
  std::string socket;
  bool json = false;
};

struct KillQp {
  std::string socket;
  std::string device;
  std::uint32_t qpn = 0;
};

struct RemoveDevice {
  std::string socket;
  std::string device;
};

struct SetLink {
  std::string socket;
  std::string device;
  std::uint32_t port = abi::kFirstPort;
  bool is_up = false;
};

using Command = std::variant<Print, Daemon, Run, Demo, Show, KillQp, RemoveDevice, SetLink, Inspect, Replay>;

/// `arguments` leaves out the program's name. Throws with one line that says what is wrong.
Command parse_command_line(std::span<const std::string> arguments);

}  // namespace rocemu::command
