// What pinning would find out about memory that is being registered.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rocemu::client::pages {

/// Throws an EFAULT refusal unless the whole range is mapped with the needed protection. The daemon's
/// way into this process ignores protection, so only this check keeps read-only memory read-only.
void check_pages(std::uintptr_t start, std::size_t length, bool writable);

}  // namespace rocemu::client::pages
