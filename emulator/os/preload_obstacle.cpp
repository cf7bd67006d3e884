// The system calls are made directly, so that none is a cancellation point or reaches a hook.
#include "emulator/os/preload_obstacle.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace rocemu::os {
namespace {

class ProgramFile {
 public:
  ProgramFile(const char* program, bool searches_path)
      : file_{searches_path && std::strchr(program, '/') == nullptr ? open_on_path(program)
                                                                    : open_executable(program)} {
    if (file_ >= 0) syscall(SYS_fstat, file_, &status_);
  }
  ProgramFile(const ProgramFile&) = delete;
  ProgramFile& operator=(const ProgramFile&) = delete;
  ~ProgramFile() {
    if (file_ >= 0) syscall(SYS_close, file_);
  }

  /// Empty unless the file itself keeps the library out.
  std::string_view obstacle() const {
    const auto header = read_at<ElfW(Ehdr)>(0);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
    if (header.e_ident[EI_CLASS] != ELFCLASS64) return "it is a 32-bit program";
    if (is_static(header)) return "it is linked statically, so nothing can be preloaded: link it dynamically";
    const bool changes_user = (status_.st_mode & S_ISUID) != 0 && status_.st_uid != getuid();
    const bool changes_group = (status_.st_mode & S_ISGID) != 0 && status_.st_gid != getgid();
    if (changes_user || changes_group) return "it is setuid or setgid, so the loader ignores LD_PRELOAD";
    if (getuid() != 0 && syscall(SYS_fgetxattr, file_, "security.capability", nullptr, 0) > 0)
      return "it has file capabilities, so the loader ignores LD_PRELOAD";
    return {};
  }

  /// Looks for the names of the libraries' symbol versions, and for a variable that libibverbs reads. Their
  /// first letters are given apart, or this code would find its own strings in the `rocemu` program.
  bool uses_verbs() const {
    const auto size = static_cast<std::size_t>(status_.st_size);
    const long mapped = syscall(SYS_mmap, nullptr, size, PROT_READ, MAP_PRIVATE, file_, 0);
    if (mapped == -1) return false;
    const std::string_view bytes{std::bit_cast<const char*>(mapped), size};
    const bool is_found =
        bytes.starts_with(ELFMAG) &&
        (has(bytes, 'I', "BVERBS_1.") || has(bytes, 'R', "DMACM_1.") || has(bytes, 'R', "DMAV_FORK_SAFE"));
    syscall(SYS_munmap, mapped, size);
    return is_found;
  }

 private:
  static long open_executable(const char* path) {
    if (syscall(SYS_faccessat, AT_FDCWD, path, X_OK) != 0) return -1;
    return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  }

  static long open_on_path(std::string_view name) {
    const char* variable = std::getenv("PATH");
    for (std::string_view rest = variable != nullptr ? variable : "/bin:/usr/bin"; !rest.empty();) {
      const std::string_view folder = rest.substr(0, rest.find(':'));
      rest.remove_prefix(std::min(folder.size() + 1, rest.size()));
      std::array<char, 512> path{};
      if (folder.empty() || folder.size() + name.size() + 1 >= path.size()) continue;
      path.at(folder.copy(path.data(), folder.size())) = '/';
      name.copy(&path.at(folder.size() + 1), name.size());
      if (const long file = open_executable(path.data()); file >= 0) return file;
    }
    return -1;
  }

  static bool has(std::string_view bytes, char first, std::string_view rest) {
    while (const void* found = memmem(bytes.data() + 1, bytes.size() - 1, rest.data(), rest.size())) {
      bytes.remove_prefix(static_cast<std::size_t>(static_cast<const char*>(found) - bytes.data()) - 1);
      if (bytes.front() == first) return true;
      bytes.remove_prefix(1);
    }
    return false;
  }

  template <typename Value>
  Value read_at(std::uint64_t offset) const {
    Value value{};
    syscall(SYS_pread64, file_, &value, sizeof value, offset);
    return value;
  }

  // The loader itself has no interpreter either, but it has a name as a library.
  bool is_static(const ElfW(Ehdr) & header) const {
    for (std::size_t index = 0; index < header.e_phnum; ++index) {
      const auto segment = read_at<ElfW(Phdr)>(header.e_phoff + (index * header.e_phentsize));
      if (segment.p_type == PT_INTERP) return false;
      if (segment.p_type == PT_DYNAMIC && read_at<ElfW(Dyn)>(segment.p_offset).d_tag == DT_SONAME)
        return false;
    }
    return true;
  }

  long file_;
  struct stat status_{};
};

}  // namespace

PreloadObstacle find_preload_obstacle(const char* program, bool searches_path, bool has_preload) {
  const ProgramFile file{program, searches_path};
  std::string_view reason = file.obstacle();
  if (reason.empty() && !has_preload)
    reason =
        "it is started without LD_PRELOAD naming rocemu: keep the environment, or start it with `rocemu run "
        "--socket`";
  return {.reason = reason, .uses_verbs = !reason.empty() && file.uses_verbs()};
}

void tell_of(const PreloadObstacle& obstacle, std::string_view program) {
  const auto piece = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  const std::array pieces{piece("rocemu: "), piece(program), piece(" cannot use rocemu's devices, because "),
                          piece(obstacle.reason), piece("\n")};
  syscall(SYS_writev, STDERR_FILENO, pieces.data(), pieces.size());
}

}  // namespace rocemu::os
