// Pages that the daemon can map too, and how to find the file under those that a program shares by itself.
#pragma once

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::client::pages {

struct SharedPages {
  AddressRange range;
  /// Of its start, in the file.
  std::uint64_t offset = 0;
  bool is_writable = false;
  /// The program's own, or else that of `opened`.
  int descriptor = -1;
  os::UniqueFd opened{};
};

/// For the part of the range that lies in the area, which is shared. Nothing if its file cannot be had.
std::optional<SharedPages> find_shared_pages(const Vma& vma, AddressRange range);

}  // namespace rocemu::client::pages
