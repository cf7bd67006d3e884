// Counts registered memory against RLIMIT_MEMLOCK, as Linux does.
#pragma once

#include <cstdint>

namespace rocemu::client::check {

/// Throws ENOMEM if the process may not pin `wanted` more bytes beside the `pinned` ones. Both count whole
/// pages, and a page counts once for each MR that has it.
void require_memlock(std::uint64_t pinned, std::uint64_t wanted);

}  // namespace rocemu::client::check
