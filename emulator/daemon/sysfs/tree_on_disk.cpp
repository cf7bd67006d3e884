#include "emulator/daemon/sysfs/tree_on_disk.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "emulator/abi/sysfs_protocol.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::sysfs {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kReadOnlyFile = 0444;
constexpr mode_t kReadOnlyDirectory = 0555;

/// Lets the directory that holds a path be changed for a moment.
class UnlockedParent {
 public:
  explicit UnlockedParent(const fs::path& path) : parent_{path.parent_path()} {
    struct stat status{};
    os::checked(stat(parent_.c_str(), &status), "cannot find a directory");
    mode_ = status.st_mode;
    os::checked(chmod(parent_.c_str(), mode_ | S_IWUSR), "cannot unlock a directory");
  }
  UnlockedParent(const UnlockedParent&) = delete;
  UnlockedParent& operator=(const UnlockedParent&) = delete;
  ~UnlockedParent() { chmod(parent_.c_str(), mode_); }

 private:
  fs::path parent_;
  mode_t mode_ = 0;
};

std::string make_temporary_directory(const std::string& parent) {
  std::string path = fmt::format("{}{}XXXXXX", parent, abi::kTreeNamePrefix);
  errno = ENAMETOOLONG;
  if (path.size() > abi::kMaxTreeLocation || mkdtemp(path.data()) == nullptr)
    os::throw_errno("cannot make a directory");
  // Whatever the umask is. A program that root has started may become another user.
  chmod(path.c_str(), geteuid() == 0 ? S_IRWXU | S_IXGRP | S_IXOTH : S_IRWXU);
  return path;
}

void write_read_only_file(const std::string& path, const std::string& text) {
  const os::UniqueFd file{
      os::checked(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0), "cannot create a file")};
  os::checked(fchmod(file.get(), kReadOnlyFile), "cannot protect a file");
  if (write(file.get(), text.data(), text.size()) != std::ssize(text)) os::throw_errno("cannot write a file");
}

}  // namespace

// The folders that are usually in memory come first, since counters are rewritten often. Root's runtime
// folder is closed to the users that its programs may become.
std::unique_ptr<TreeOnDisk> TreeOnDisk::create(const Entries& entries) {
  const std::array<const char*, 5> parents{geteuid() != 0 ? std::getenv("XDG_RUNTIME_DIR") : nullptr,
                                           std::getenv("TMPDIR"), "/dev/shm", "/tmp", "/var/tmp"};
  std::vector<std::string> complaints;
  for (const char* parent : parents) {
    if (parent == nullptr || *parent != '/') continue;
    try {
      auto tree = std::make_unique<TreeOnDisk>(parent);
      tree->update(entries);
      return tree;
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::too_many_files_open) throw;
      complaints.push_back(fmt::format("{}: {}", parent, error.code().message()));
    }
  }
  throw std::runtime_error{
      fmt::format("no temporary folder can hold them ({}). Name one in TMPDIR", fmt::join(complaints, "; "))};
}

TreeOnDisk::TreeOnDisk(const std::string& parent) : location_{make_temporary_directory(parent)} {}

TreeOnDisk::~TreeOnDisk() {
  if (!exists()) return;
  for (const auto& [path, entry] : written_) {
    if (entry.kind == Entry::Kind::kDirectory) chmod((location_ + path).c_str(), S_IRWXU);
  }
  std::error_code ignored;
  fs::remove_all(location_, ignored);
}

bool TreeOnDisk::exists() const {
  struct stat status{};
  return lstat(location_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

void TreeOnDisk::update(const Entries& wanted) {
  // Backwards, so that a directory is empty when its turn comes.
  for (auto old = written_.end(); old != written_.begin();) {
    if (wanted.contains((--old)->first)) continue;
    const UnlockedParent unlocked{location_ + old->first};
    fs::remove(location_ + old->first);
    old = written_.erase(old);
  }
  for (const auto& [path, entry] : wanted) {
    const auto old = written_.find(path);
    if (old != written_.end() && old->second == entry) continue;
    put(location_ + path, entry);
    written_[path] = entry;
  }
}

void TreeOnDisk::put(const std::string& path, const Entry& entry) const {
  const UnlockedParent unlocked{path};
  if (entry.kind == Entry::Kind::kDirectory) {
    os::checked(mkdir(path.c_str(), 0), "cannot make a directory");
    os::checked(chmod(path.c_str(), kReadOnlyDirectory), "cannot protect a directory");
    return;
  }
  // The draft lies beside "sys" and "dev", where no program looks.
  const std::string draft = location_ + "/draft";
  if (entry.kind == Entry::Kind::kLink) {
    fs::create_symlink(entry.text, draft);
  } else {
    write_read_only_file(draft, entry.text);
  }
  fs::rename(draft, path);
}

}  // namespace rocemu::sysfs
