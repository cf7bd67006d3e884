// One client's rings, carved from a few large shared files.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "emulator/core/device/client.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::daemon {

/// A mapping for each QP would meet the kernel's limit near 65,000. Blocks come in powers of two and
/// are reused within their size. The arenas are sparse, so what a ring does not touch costs nothing.
class RingArenas {
 public:
  /// Every block must be destroyed before the arenas.
  std::unique_ptr<device::RingMemory> allocate(std::size_t bytes);

  /// An arena's memfd, for the client to map. Throws EINVAL if there is no such arena.
  const os::UniqueFd& descriptor(std::uint64_t index) const;
  std::size_t count() const { return arenas_.size(); }

  /// Blocks that are destroyed from now on keep their contents, for a client that still reads them.
  void keep_contents() { keeps_contents_ = true; }

  /// A large block's pages go back to the system a part at a time.
  bool has_pages_to_return() const { return !unreturned_.empty(); }
  void return_some_pages();

 private:
  class Block;

  struct Arena {
    os::UniqueFd file;
    os::Mapping mapping;
    std::size_t used = 0;
  };

  struct Extent {
    abi::RingLocation start;
    std::size_t size = 0;
  };

  void return_pages(const Extent& extent) const;
  abi::RingLocation find_space(std::size_t size);
  void release(abi::RingLocation location, std::size_t size);

  std::vector<Arena> arenas_;
  std::map<std::size_t, std::deque<abi::RingLocation>> free_by_size_;
  /// The parts of freed blocks whose pages are still to be returned. Each shrinks from its end, so that its
  /// start identifies its block.
  std::vector<Extent> unreturned_;
  std::size_t total_size_ = 0;
  bool keeps_contents_ = false;
};

}  // namespace rocemu::daemon
