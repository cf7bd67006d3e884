// Puts the calling process on a node, or in sight of one device, for the command that it is about to run.
#pragma once

#include <span>
#include <string>

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::command {

/// Enters the node's namespaces, if it has any, and sets the variables that the client library reads. The
/// process must have one thread, and the environment of a `rocemu run`.
void enter_host(const std::string& name);

/// A connection to the sysfs server of the surrounding `rocemu run`. Throws if there is none.
os::UniqueFd connect_to_sysfs_server();
std::string ask(const os::UniqueFd& sysfs_server, abi::SysfsRequest request,
                std::span<const int> descriptors = {});

/// Records the process's network namespace, so that a descendant which leaves it can be told so.
void note_network_namespace();

}  // namespace rocemu::command
