// Redirects the paths of RDMA devices under /sys and /dev into the sysfs tree, a directory that `rocemu run`
// maintains.
//
// Nothing here allocates, locks, changes errno or is a cancellation point.
#pragma once

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/client/interpose/path_buffer.hpp"

namespace rocemu::client::interpose {

/// Rules out nearly every path from its text alone. `directory` is as for openat().
bool may_be_redirected(int directory, const char* path);

/// Checks whether the working directory is inside the tree. Once it has been, any relative path may need
/// redirecting.
void note_working_directory();

/// Turns the real path of the working directory into the one that programs know, in place.
void hide_tree_in(char* working_directory);

class Redirection {
 public:
  Redirection(int directory, const char* path, abi::SysfsRefresh refresh);
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;

  /// The absolute path that the program means, if it is one of ours. Otherwise empty.
  std::string_view logical_path() const { return is_ours_ ? logical_.view() : std::string_view{}; }
  /// The path to pass to the C library, with the same `directory`.
  const char* target() const { return target_; }
  /// Whether the target is in the tree, which programs may not change.
  bool is_read_only() const { return target_ == in_tree_.c_str(); }

 private:
  PathBuffer logical_;
  PathBuffer in_tree_;
  const char* target_;
  bool is_ours_ = false;
};

/// This is never inlined, so that calls on other paths do not take stack space for the buffers.
template <typename Call>
[[gnu::noinline, gnu::cold]] auto with_redirection(int directory, const char* path, abi::SysfsRefresh refresh,
                                                   Call call) {
  return call(Redirection{directory, path, refresh});
}

/// Calls `call` with the redirected path, or with `path` itself if that needs no redirection.
template <typename Call>
auto redirected(int directory, const char* path, Call call,
                abi::SysfsRefresh refresh = abi::SysfsRefresh::kNames) {
  if (!may_be_redirected(directory, path)) return call(path);
  return with_redirection(directory, path, refresh,
                          [&](const Redirection& found) { return call(found.target()); });
}

}  // namespace rocemu::client::interpose
