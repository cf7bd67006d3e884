// Checks memory that is being registered, as pinning it would on hardware.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rocemu::client::pages {

/// Throws `ErrnoError` with EFAULT unless the whole range is mapped with the needed protection. The daemon
/// writes through /proc/PID/mem, which ignores protection, so only this check keeps read-only memory
/// read-only.
void check_pages(std::uintptr_t start, std::size_t length, bool writable);

}  // namespace rocemu::client::pages
