// Keeps pages from changing while they are copied and replaced.
#pragma once

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::client::pages {

/// A thread that writes to the pages waits until the freeze is destroyed, and then writes to whatever is
/// mapped there. The holder must have signals blocked, and must not allocate, since the heap may lie in those
/// pages.
class WriteFreeze {
 public:
  explicit WriteFreeze(AddressRange pages);

  /// False if the process has other threads and no userfaultfd to hold them.
  explicit operator bool() const { return is_frozen_; }

 private:
  os::UniqueFd faults_;
  bool is_frozen_ = false;
};

}  // namespace rocemu::client::pages
