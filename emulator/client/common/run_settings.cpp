#include "emulator/client/common/run_settings.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace rocemu::client {
namespace {

RunSettings read_run_settings() {
  const char* text = std::getenv(abi::kRunVariable);
  std::uint64_t id = 0;
  std::uint32_t checks = 0;
  std::uint32_t options = 0;
  std::uint64_t seed = 0;
  int socket_at = 0;
  if (text == nullptr) return {};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): `rocemu run` has written the numbers.
  if (std::sscanf(text, "%" SCNx64 " %x %x %" SCNx64 " %n", &id, &checks, &options, &seed, &socket_at) != 4)
    return {};
  RunSettings settings{.id = abi::RunId{id},
                       .enabled = abi::Flags<abi::Check>::from_bits(checks),
                       .options = abi::Flags<abi::RunOption>::from_bits(options),
                       .seed = seed};
  std::string_view{text + socket_at}.copy(settings.socket.data(), settings.socket.size() - 1);
  return settings;
}

[[gnu::constructor]] void read_run_settings_at_start() { run_settings(); }

}  // namespace

const RunSettings& run_settings() {
  static const RunSettings settings = read_run_settings();
  return settings;
}

}  // namespace rocemu::client
