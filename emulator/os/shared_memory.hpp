// Memory that the daemon and a client both map.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::os {

/// Creates a sparse memfd. Its size is sealed, so that no holder can make another's mapping fault.
UniqueFd create_sealed_memory(const char* name, std::size_t size);

std::size_t file_size(const UniqueFd& file);

/// Unmaps in pieces, so that another thread of this process that maps or allocates waits for one piece at
/// most.
void unmap(std::span<std::byte> pages);

struct Unmap {
  std::size_t size = 0;
  void operator()(std::byte* memory) const { unmap({memory, size}); }
};

/// A shared, writable mapping of a whole file. A forked child does not inherit it.
class Mapping {
 public:
  explicit Mapping(const UniqueFd& file);

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return memory_.get_deleter().size; }

 private:
  std::unique_ptr<std::byte, Unmap> memory_;
};

}  // namespace rocemu::os
