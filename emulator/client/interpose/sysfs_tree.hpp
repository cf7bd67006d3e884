// Where the tree is, and where a descriptor is. All of it is safe in a signal handler, and may change errno.
#pragma once

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/client/interpose/path_buffer.hpp"

namespace rocemu::client::interpose {

/// Has `rocemu run` bring the tree up to date. False if there is none.
bool locate_fresh_tree(abi::Need refresh, PathBuffer& location);

/// The real path of a descriptor, or of the working directory for AT_FDCWD.
bool locate_descriptor(int descriptor, PathBuffer& path);

/// For a real path inside a tree, its end, which is the path that programs know. Otherwise empty.
std::string_view path_within_tree(std::string_view real_path);

}  // namespace rocemu::client::interpose
