#include "tools/rocemu/host_options.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "emulator/os/control_client.hpp"
#include "tools/options/options.hpp"

namespace rocemu::command {
namespace {

std::span<const std::string> read_ssh_options(std::span<const std::string> words, OnCommand& on) {
  constexpr const char* kTakeValue = "BbcDEeFIiJLlmOoPpQRSWw";
  while (!words.empty() && words.front().starts_with('-')) {
    const std::string& word = words.front();
    if (word == "--") return words.subspan(1);
    const std::string flags = word.substr(0, word.find_first_of(kTakeValue));
    on.goes_to_background |= flags.find('f') != std::string::npos;
    on.has_no_input |= flags.find_first_of("fn") != std::string::npos;
    const bool value_follows = flags.size() == word.size() - 1;
    words = words.subspan(std::min<std::size_t>(value_follows ? 2 : 1, words.size()));
  }
  return words;
}

}  // namespace

OnCommand OnCommand::from_ssh_arguments(std::span<const std::string> arguments) {
  OnCommand on{.socket = os::socket_path_from_environment()};
  const std::span<const std::string> words = read_ssh_options(arguments, on);
  if (words.empty()) throw UsageError{"no host is given, as in `rocemu ssh node1 hostname`"};
  on.host = words.front().substr(words.front().rfind('@') + 1);
  const char* shell = std::getenv("SHELL");
  on.command = {shell != nullptr && *shell != '\0' ? shell : "/bin/sh"};
  if (const std::span<const std::string> command = read_ssh_options(words.subspan(1), on); !command.empty())
    on.command.insert(on.command.end(), {"-c", fmt::format("{}", fmt::join(command, " "))});
  return on;
}

}  // namespace rocemu::command
