#include "emulator/client/common/socket_marks.hpp"

#include <sys/mman.h>

#include <new>

#include "emulator/abi/errno_error.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::client {

void SocketMarks::mark(int descriptor) {
  if (inodes_.load() == nullptr) {
    void* table = mmap(nullptr, sizeof(Inodes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED) throw std::bad_alloc{};
    Inodes* none = nullptr;
    if (!inodes_.compare_exchange_strong(none, static_cast<Inodes*>(table))) munmap(table, sizeof(Inodes));
  }
  Inodes& inodes = *inodes_.load();
  const auto index = static_cast<std::size_t>(descriptor);
  if (index >= inodes.size()) throw abi::ErrnoError{EMFILE, "this process has too many open files"};
  inodes[index].store(os::socket_inode(descriptor));
}

bool SocketMarks::has(int descriptor) const {
  Inodes* const inodes = inodes_.load(std::memory_order_acquire);
  const auto index = static_cast<std::size_t>(descriptor);
  if (inodes == nullptr || index >= inodes->size()) return false;
  ino_t known = (*inodes)[index].load();
  if (known == 0) return false;
  if (known == os::socket_inode(descriptor)) return true;
  (*inodes)[index].compare_exchange_strong(known, 0);
  return false;
}

}  // namespace rocemu::client
