#include "emulator/client/interpose/redirection.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "emulator/client/common/hook.hpp"
#include "emulator/client/interpose/sysfs_tree.hpp"

namespace rocemu::client::interpose {
namespace {

constexpr std::array kOurDirectories{abi::kDevicesDirectory, abi::kVerbsDirectory, abi::kCmDirectory,
                                     abi::kNodesDirectory};
/// Our devices' PCI addresses appear in these, among those of the machine's own devices.
constexpr std::string_view kPciRoots = "/sys/devices/pci";
constexpr std::array<std::string_view, 3> kPciLists{kPciRoots, "/sys/bus/pci/devices/",
                                                    "/sys/class/pci_bus/"};
/// Every redirected path holds one of these words.
constexpr std::array<std::string_view, 3> kPathKeywords{"infiniband", "rdma_cm", "/pci"};

/// The flag is never cleared, because a child of vfork() would clear it for its parent too.
constinit std::atomic<bool> has_worked_in_tree = false;

bool is_below(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) && path.substr(directory.size()).starts_with('/');
}

/// Whatever the machine has under a PCI address stays its own, except for RDMA devices.
bool is_our_pci_path(std::string_view path) {
  const auto* list =
      std::ranges::find_if(kPciLists, [&](std::string_view each) { return path.starts_with(each); });
  if (list == kPciLists.end() || path.size() == list->size()) return false;
  std::size_t end = std::min(path.find('/', list->size()), path.size());
  if (*list == kPciRoots) end = std::min(path.find('/', end + 1), path.size());
  std::array<char, 64> device{};
  if (end >= device.size()) return false;
  path.copy(device.data(), end);
  return path.substr(end).starts_with("/infiniband") ||
         syscall(SYS_faccessat, AT_FDCWD, device.data(), F_OK) != 0;
}

bool is_ours(std::string_view path) {
  const auto holds_path = [&](std::string_view ours) { return path == ours || is_below(path, ours); };
  return std::ranges::any_of(kOurDirectories, holds_path) || is_our_pci_path(path);
}

/// Follows the links in a path of ours, since ".." leads up from where they end. A path that does not exist
/// stays as it is.
void follow_links(PathBuffer& position, PathBuffer& scratch) {
  if (!locate_fresh_tree(abi::SysfsRefresh::kNames, scratch) || !scratch.append(position.view())) return;
  const long found = syscall(SYS_openat, AT_FDCWD, scratch.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (found < 0) return;
  if (locate_descriptor(static_cast<int>(found), scratch)) {
    const std::string_view known = path_within_tree(scratch.view());
    position.truncate(0);
    position.append(known.empty() ? scratch.view() : known);
  }
  syscall(SYS_close, found);
}

/// The directory that a relative path starts from, as the program knows it. The root is the empty path.
bool find_start(int directory, PathBuffer& scratch, PathBuffer& start) {
  if (!locate_descriptor(directory, scratch) || !scratch.view().starts_with('/')) return false;
  // A descriptor inside a tree keeps its real path: the tree may be that of another `rocemu run`, which is
  // removing it.
  const std::string_view known = directory == AT_FDCWD ? path_within_tree(scratch.view()) : "";
  return scratch.view() == "/" || start.append(is_ours(known) ? known : scratch.view());
}

/// Applies `path` to `position`. Returns true if any step is inside a redirected directory.
bool walk(std::string_view path, PathBuffer& position, PathBuffer& scratch) {
  bool has_touched = is_ours(position.view());
  while (!path.empty()) {
    const std::string_view step = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(step.size() + 1, path.size()));
    if (step == "..") {
      if (is_ours(position.view())) follow_links(position, scratch);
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

void hide_tree_in(char* working_directory) {
  if (!has_worked_in_tree.load(std::memory_order_relaxed)) return;
  const ErrnoGuard errno_guard;
  const std::string_view known = path_within_tree(working_directory);
  if (is_ours(known)) std::memmove(working_directory, known.data(), known.size() + 1);
}

Redirection::Redirection(int directory, const char* path, abi::SysfsRefresh refresh) : target_{path} {
  const ErrnoGuard errno_guard;
  const std::string_view text = path;
  if (!text.starts_with('/') && !find_start(directory, in_tree_, logical_)) return;
  if (!walk(text, logical_, in_tree_)) return;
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
