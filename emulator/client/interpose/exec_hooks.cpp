// Tells the user when a process starts an RDMA program that this library cannot reach. That program would
// only find no devices, and its tests might be skipped.
#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>
#include <string_view>

#include "emulator/client/common/hook.hpp"
#include "emulator/os/preload_obstacle.hpp"

namespace rocemu::client::interpose {
namespace {

std::string_view preloads_in(char* const* environment) {
  constexpr std::string_view kStart = "LD_PRELOAD=";
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    if (const std::string_view entry = *environment; entry.starts_with(kStart)) return entry;
  }
  return {};
}

/// `run` names this library by a descriptor under /proc if its path has a space in it.
bool preloads_rocemu(char* const* environment) noexcept {
  const std::string_view preloads = preloads_in(environment);
  return preloads.find("librocemu-verbs") != std::string_view::npos ||
         preloads.find("/proc/") != std::string_view::npos;
}

/// A program that is linked with this library was not preloaded, and its children need not be.
const bool was_preloaded = preloads_rocemu(environ);

void look_at_program(const char* program, bool searches_path, bool has_preload) {
  const os::PreloadObstacle obstacle = os::find_preload_obstacle(program, searches_path, has_preload);
  if (obstacle.uses_verbs) os::tell_of(obstacle, program);
}

/// The first word that is neither an option nor an assignment, as in `sudo -E ib_write_bw` or `sh -c 'rping
/// -s'`.
std::array<char, NAME_MAX + 1> command_in(char* const* arguments) {
  std::array<char, NAME_MAX + 1> command{};
  if (arguments == nullptr || *arguments == nullptr) return command;
  while (*++arguments != nullptr && command.front() == '\0') {
    const std::string_view word{*arguments, std::strcspn(*arguments, " ")};
    if (!word.starts_with('-') && word.find('=') == std::string_view::npos)
      word.copy(command.data(), command.size() - 1);
  }
  return command;
}

void look_at_start(const char* program, bool searches_path, char* const* arguments,
                   char* const* environment) {
  if (program == nullptr || !was_preloaded) return;
  const ErrnoGuard errno_guard;
  const bool has_preload = preloads_rocemu(environment);
  look_at_program(program, searches_path, has_preload);

  // These will start a program without this library in them to look at it.
  const std::string_view path = program;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name == "sudo" || (!has_preload && (name == "sh" || name == "bash")))
    look_at_program(command_in(arguments).data(), true, false);
}

}  // namespace

ROCEMU_HOOK(int, execve, (const char* path, char* const* arguments, char* const* environment)) {
  look_at_start(path, false, arguments, environment);
  return ROCEMU_NEXT(execve)(path, arguments, environment);
}

ROCEMU_HOOK(int, execv, (const char* path, char* const* arguments)) {
  look_at_start(path, false, arguments, environ);
  return ROCEMU_NEXT(execv)(path, arguments);
}

ROCEMU_HOOK(int, execvp, (const char* name, char* const* arguments)) {
  look_at_start(name, true, arguments, environ);
  return ROCEMU_NEXT(execvp)(name, arguments);
}

ROCEMU_HOOK(int, execvpe, (const char* name, char* const* arguments, char* const* environment)) {
  look_at_start(name, true, arguments, environment);
  return ROCEMU_NEXT(execvpe)(name, arguments, environment);
}

ROCEMU_HOOK(int, posix_spawn,
            (pid_t * child, const char* path, const void* actions, const void* attributes,
             char* const* arguments, char* const* environment)) {
  look_at_start(path, false, arguments, environment);
  return ROCEMU_NEXT(posix_spawn)(child, path, actions, attributes, arguments, environment);
}

ROCEMU_HOOK(int, posix_spawnp,
            (pid_t * child, const char* name, const void* actions, const void* attributes,
             char* const* arguments, char* const* environment)) {
  look_at_start(name, true, arguments, environment);
  return ROCEMU_NEXT(posix_spawnp)(child, name, actions, attributes, arguments, environment);
}

}  // namespace rocemu::client::interpose
