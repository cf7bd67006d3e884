#include "emulator/client/interpose/redirection.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/interpose/sysfs_tree.hpp"

namespace rocemu::client::interpose {
namespace {

constexpr std::array kOurDirectories{abi::kDevicesDirectory, abi::kVerbsDirectory, abi::kCmDirectory,
                                     abi::kNodesDirectory};
/// The last component of each of those directories holds one of these words.
constexpr std::array<std::string_view, 2> kPathKeywords{"infiniband", "rdma_cm"};

/// The flag is never cleared, because a child of vfork() would clear it for its parent too.
constinit std::atomic<bool> has_worked_in_tree = false;

bool is_below(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) && path.substr(directory.size()).starts_with('/');
}

bool is_ours(std::string_view path) {
  return std::ranges::any_of(kOurDirectories,
                             [&](std::string_view ours) { return path == ours || is_below(path, ours); });
}

/// The directory that a relative path starts from, as the program knows it. The root is the empty path.
bool find_start(int directory, PathBuffer& scratch, PathBuffer& start) {
  if (!locate_descriptor(directory, scratch) || !scratch.view().starts_with('/')) return false;
  // A descriptor inside a tree keeps its real path: the tree may be that of another `rocemu run`, which is
  // removing it.
  const std::string_view known = directory == AT_FDCWD ? path_within_tree(scratch.view()) : "";
  return scratch.view() == "/" || start.append(is_ours(known) ? known : scratch.view());
}

/// Applies `path` to `position` lexically, with no system call. Returns true if any step is inside a
/// redirected directory.
bool walk(std::string_view path, PathBuffer& position) {
  bool has_touched = is_ours(position.view());
  while (!path.empty()) {
    const std::string_view step = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(step.size() + 1, path.size()));
    if (step == "..") {
      if (!position.view().empty()) position.truncate(position.view().rfind('/'));
    } else if (!step.empty() && step != ".") {
      if (!position.append("/") || !position.append(step)) return false;
      has_touched |= is_ours(position.view());
    }
  }
  return has_touched;
}

[[gnu::constructor]] void note_first_working_directory() { note_working_directory(); }

}  // namespace

bool may_be_redirected(int directory, const char* path) {
  if (path == nullptr || *path == '\0') return false;
  if (*path != '/' && directory == AT_FDCWD && has_worked_in_tree.load(std::memory_order_relaxed))
    return true;
  const std::string_view text = path;
  return std::ranges::any_of(
      kPathKeywords, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

void note_working_directory() {
  const ErrnoGuard errno_guard;
  PathBuffer path;
  if (locate_descriptor(AT_FDCWD, path) && is_ours(path_within_tree(path.view()))) has_worked_in_tree = true;
}

Redirection::Redirection(int directory, const char* path, abi::SysfsRefresh refresh) : target_{path} {
  const ErrnoGuard errno_guard;
  const std::string_view text = path;
  if (!text.starts_with('/') && !find_start(directory, in_tree_, logical_)) return;
  if (!walk(text, logical_)) return;
  is_ours_ = is_ours(logical_.view());
  const bool wants_directory = text.ends_with('/') || text.ends_with("/.") || logical_.view().empty();
  if (wants_directory && !logical_.append("/")) return;

  if (!locate_fresh_tree(refresh, in_tree_)) return;
  if (!is_ours_) {
    target_ = logical_.c_str();  // It has left again through "..".
  } else if (in_tree_.append(logical_.view())) {
    // Even lstat() has to find a character device, and not the link to one.
    const bool is_node = is_below(logical_.view(), abi::kNodesDirectory) && !wants_directory &&
                         syscall(SYS_faccessat, AT_FDCWD, in_tree_.c_str(), F_OK) == 0;
    target_ = is_node ? abi::kStandInNode : in_tree_.c_str();
  }
}

}  // namespace rocemu::client::interpose
