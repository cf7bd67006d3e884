#include <fcntl.h>
#include <unistd.h>

#include "emulator/daemon/shortages.hpp"
#include "emulator/os/log.hpp"
#include "tools/rocemu/commands.hpp"

namespace {

/// A socket that got the number of a closed standard stream would be sent our messages. The placeholders
/// close on exec, so the command of `run` finds its streams as they were.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
      open("/", O_PATH | O_CLOEXEC);
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace rocemu::command;
  occupy_closed_streams();
  const std::string_view subcommand = argc > 1 ? argv[1] : "";
  const bool runs_command = subcommand == "run" || subcommand == "on" || subcommand == "ssh";
  try {
    const std::vector<std::string> arguments{argv + 1, argv + argc};
    return std::visit([](const auto& command) { return execute(command); }, parse_command_line(arguments));
  } catch (const std::exception& error) {
    rocemu::os::log(rocemu::os::LogLevel::kError, rocemu::daemon::explain(error));
    return runs_command ? kExitRunFailed : kExitBadUsage;
  }
}
