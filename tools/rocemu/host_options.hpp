// The options of `rocemu on`, `ssh` and `sysfs`.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace rocemu::command {

struct OnCommand {
  /// Reads the arguments as ssh would. Its options other than -f and -n are skipped, and a shell runs the
  /// words after the host.
  static OnCommand from_ssh_arguments(std::span<const std::string> arguments);

  std::string socket{};
  /// A node, a device, or an address of either.
  std::string host{};
  std::vector<std::string> command{};
  bool has_no_input = false;
  bool goes_to_background = false;
};

struct SysfsCommand {
  bool json = false;
};

}  // namespace rocemu::command
