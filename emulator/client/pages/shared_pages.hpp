// Describes pages that the daemon can map, and finds the file behind memory that the program has mapped as
// shared.
#pragma once

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::client::pages {

struct SharedPages {
  AddressRange range;
  /// The offset of the range's start in the file.
  std::uint64_t offset = 0;
  bool is_writable = false;
  /// One of the program's own descriptors, or else that of `opened`.
  int descriptor = -1;
  os::UniqueFd opened{};
};

/// Describes the part of the range that lies in a shared VMA. Returns nothing if the VMA's file cannot be
/// opened.
std::optional<SharedPages> find_shared_pages(const Vma& vma, AddressRange range);

}  // namespace rocemu::client::pages
