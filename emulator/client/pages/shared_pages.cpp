#include "emulator/client/pages/shared_pages.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>
#include <ios>
#include <sstream>

#include "emulator/client/pages/memory_map.hpp"

namespace rocemu::client::pages {
namespace {

bool is_file_of(const Vma& vma, int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == vma.inode &&
         status.st_dev == vma.device;
}

/// Only tmpfs files will do. Any other file could make the daemon wait for a disk or a server.
bool is_in_memory(int descriptor) {
  struct statfs file_system{};
  return fstatfs(descriptor, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC;
}

/// F_GET_SEALS succeeds only on files in memory, and never reaches another file system, so it is a safe first
/// filter.
int find_open_descriptor(const Vma& vma, bool writable) {
  constexpr std::size_t kMostTried = 4096;
  std::error_code error;
  std::size_t tried = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/thread-self/fd", error}) {
    if (++tried > kMostTried) break;
    const int descriptor = std::stoi(entry.path().filename());
    if (fcntl(descriptor, F_GET_SEALS) >= 0 && is_file_of(vma, descriptor) &&
        (!writable || (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR))
      return descriptor;
  }
  return -1;
}

}  // namespace

std::optional<SharedPages> find_shared_pages(const Vma& vma, AddressRange range) {
  SharedPages pages{.range = range.within(vma), .is_writable = (vma.protection & PROT_WRITE) != 0};
  pages.offset = vma.offset + (pages.range.start - vma.start);
  pages.descriptor = find_open_descriptor(vma, pages.is_writable);
  std::ostringstream by_address;
  by_address << "/proc/self/map_files/" << std::hex << vma.start << '-' << vma.end;
  // The name under map_files needs CAP_CHECKPOINT_RESTORE, but it also reaches a file that has no other name.
  for (const std::string& name : {vma.name, by_address.str()}) {
    if (pages.descriptor >= 0) break;
    pages.opened = os::UniqueFd{open(name.c_str(), O_PATH | O_CLOEXEC)};
    if (is_file_of(vma, pages.opened.get()) && is_in_memory(pages.opened.get()))
      pages.descriptor = pages.opened.get();
  }
  return pages.descriptor >= 0 ? std::optional{std::move(pages)} : std::nullopt;
}

}  // namespace rocemu::client::pages
