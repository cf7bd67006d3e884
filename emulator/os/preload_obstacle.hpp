// Finds out, before a program starts, whether the loader will give it the client library.
//
// Nothing here allocates or locks, since it runs between vfork() and exec().
#pragma once

#include <string_view>

namespace rocemu::os {

struct PreloadObstacle {
  /// Continues "PROGRAM cannot use rocemu's devices, because ". Empty if there is no obstacle.
  std::string_view reason;
  /// The program links libibverbs or librdmacm, or has its own copy of one.
  bool uses_verbs = false;
};

/// With `searches_path`, a name with no slash is looked for as execvp() does. A file that is not a readable
/// ELF program has no obstacle.
PreloadObstacle find_preload_obstacle(const char* program, bool searches_path, bool has_preload);

/// Writes one line to standard error.
void tell_of(const PreloadObstacle& obstacle, std::string_view program);

}  // namespace rocemu::os
