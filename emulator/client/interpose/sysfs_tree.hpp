// Finds the directory that stands in for sysfs, and the real paths of descriptors. These functions are safe
// in a signal handler, and may change errno.
#pragma once

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/client/interpose/path_buffer.hpp"

namespace rocemu::client::interpose {

/// Returns the connection, which the caller closes, or -1 if there is no reply.
int ask_sysfs_server(abi::SysfsRequest request, PathBuffer& reply);

/// Asks `rocemu run` to bring the tree up to date, and gets the tree's path. Returns false if there is no
/// tree.
bool locate_fresh_tree(abi::SysfsRefresh refresh, PathBuffer& location);

/// The real path of a descriptor, or of the working directory for AT_FDCWD.
bool locate_descriptor(int descriptor, PathBuffer& path);

/// Strips the tree's own location from a real path, which leaves the path that programs know. The result is
/// empty for a path outside any tree.
std::string_view path_within_tree(std::string_view real_path);

}  // namespace rocemu::client::interpose
