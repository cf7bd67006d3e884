#include "emulator/os/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

namespace rocemu::os {

UniqueFd create_sealed_memory(const char* name, std::size_t size) {
  UniqueFd file{checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "cannot create shared memory")};
  checked(ftruncate(file.get(), static_cast<off_t>(size)), "cannot size shared memory");
  checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
          "cannot seal shared memory");
  return file;
}

std::size_t file_size(const UniqueFd& file) {
  struct stat status{};
  checked(fstat(file.get(), &status), "cannot get the size of shared memory");
  return static_cast<std::size_t>(status.st_size);
}

Mapping::Mapping(const UniqueFd& file) : memory_{nullptr, Unmap{file_size(file)}} {
  void* memory = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw_errno("cannot map shared memory");
  memory_.reset(static_cast<std::byte*>(memory));
  madvise(memory, size(), MADV_DONTFORK);
}

void unmap(std::span<std::byte> pages) {
  constexpr std::size_t kPiece = std::size_t{8} << 20U;
  for (std::size_t start = 0; start < pages.size(); start += kPiece)
    munmap(&pages[start], std::min(kPiece, pages.size() - start));
}

}  // namespace rocemu::os
