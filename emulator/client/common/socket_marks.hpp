// Remembers which of the process's descriptors are sockets of one kind, for hooks that see every descriptor.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>

namespace rocemu::client {

/// close() needs no hook, because a number that has been reused for another file is recognised by its inode.
class SocketMarks {
 public:
  /// Throws if there is no room for the mark.
  void mark(int descriptor);

  /// This is safe in a signal handler, and keeps errno. It costs one load until the first mark.
  bool has(int descriptor) const;

 private:
  /// The size is the default of fs.nr_open. Only the pages that are written take memory.
  using Inodes = std::array<std::atomic<ino_t>, std::size_t{1} << 20U>;

  std::atomic<Inodes*> inodes_ = nullptr;
};

}  // namespace rocemu::client
