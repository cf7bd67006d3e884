// How much of the daemon one client may take, so that the others always find some left.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace rocemu::daemon {

inline std::uint64_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

/// How many of the daemon's descriptors one process may hold.
inline std::uint64_t descriptor_quota() { return descriptor_limit() / 2; }

inline std::string too_many_files() {
  return "the daemon has too many open files: its `ulimit -n` allows " + std::to_string(descriptor_limit()) +
         " descriptors";
}

/// Returns `most`, or a quarter of `ulimit -v` if that is less.
inline std::uint64_t address_space_quota(std::uint64_t most) {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  return std::min<std::uint64_t>(most, limit.rlim_cur / 4);
}

/// How much address space the rings of one open device may take. Only the pages that a ring touches use
/// memory.
inline std::uint64_t ring_quota() { return address_space_quota(std::uint64_t{256} << 30U); }

}  // namespace rocemu::daemon
