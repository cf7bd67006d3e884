// Which daemon this process belongs to.
#pragma once

#include <string>

namespace rocemu::client {

/// The path in ROCEMU_SOCKET. A program that has cleared its environment keeps the daemon that it started
/// with.
std::string daemon_socket();

}  // namespace rocemu::client
