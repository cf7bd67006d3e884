#include "emulator/client/common/daemon_socket.hpp"

#include <array>
#include <cstdlib>
#include <string_view>

#include "emulator/os/control_client.hpp"
#include "emulator/os/placement.hpp"

namespace rocemu::client {

namespace {

/// The buffer is longer than any socket's name, so a name that is cut short here is still rejected as too
/// long.
constinit std::array<char, 128> socket_at_start{};

[[gnu::constructor]] void note_environment_at_start() {
  os::own_view();
  os::own_key();
  if (const char* name = std::getenv(os::kSocketVariable))
    std::string_view{name}.copy(socket_at_start.data(), socket_at_start.size() - 1);
}

}  // namespace

std::string daemon_socket() {
  const bool is_cleared = std::getenv(os::kSocketVariable) == nullptr && socket_at_start.front() != '\0';
  return is_cleared ? socket_at_start.data() : os::socket_path_from_environment();
}

}  // namespace rocemu::client
