// The kernel's limit on the mappings of one process.
#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace rocemu::os {

/// vm.max_map_count, or its default where /proc does not show it.
inline std::size_t max_map_count() {
  constexpr std::size_t kDefault = 65530;
  const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen("/proc/sys/vm/max_map_count", "re"),
                                                   std::fclose};
  std::array<char, 32> line{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the kernel answers at once.
  if (!file || std::fgets(line.data(), line.size(), file.get()) == nullptr) return kDefault;
  return std::strtoul(line.data(), nullptr, 10);
}

}  // namespace rocemu::os
