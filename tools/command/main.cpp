#include "emulator/os/log.hpp"
#include "tools/command/commands.hpp"

int main(int argc, char** argv) {
  using namespace rocemu::command;
  const bool is_run = argc > 1 && std::string_view{argv[1]} == "run";
  try {
    const std::vector<std::string> arguments{argv + 1, argv + argc};
    return std::visit([](const auto& command) { return execute(command); }, parse_command_line(arguments));
  } catch (const std::exception& error) {
    rocemu::os::log(rocemu::os::LogLevel::kError, error.what());
    return is_run ? kExitRunFailed : kExitBadUsage;
  }
}
