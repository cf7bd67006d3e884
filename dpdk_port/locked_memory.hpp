// Raises and tests the limit on locked memory. Packet rings and vfio's DMA mappings count against
// RLIMIT_MEMLOCK, unless the process has CAP_IPC_LOCK.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstddef>

namespace rocemu::dpdk {

/// Raises the soft limit to the hard limit.
inline void raise_memlock_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
}

inline bool can_lock(std::size_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (trial == MAP_FAILED) return false;
  munmap(trial, bytes);
  return true;
}

}  // namespace rocemu::dpdk
