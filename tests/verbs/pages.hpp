// Eight pages of a test's own.
#pragma once

#include <sys/mman.h>

#include <fstream>
#include <span>
#include <string>

#include "tests/support/test.hpp"

namespace rocemu::test {

class Pages {
 public:
  static constexpr std::size_t kSize = 32768;

  explicit Pages(int protection, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1)
      : start_{mmap(nullptr, kSize, protection, flags, file, 0)} {
    REQUIRE(start_ != MAP_FAILED);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(start_, kSize); }

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(start_), kSize}; }

 private:
  void* start_;
};

inline std::uint64_t start_of(std::span<const std::byte> bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

/// For each 4 KiB, '1' if --map-private has moved it, and '0' if not.
inline std::string moved_among(std::span<const std::byte> bytes) {
  std::string marks(bytes.size() / 4096, '0');
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find("rocemu-pages") == std::string::npos) continue;
    const std::uint64_t start = std::stoull(line, nullptr, 16);
    const std::uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    for (std::size_t page = 0; page < marks.size(); ++page) {
      if (const std::uint64_t address = start_of(bytes) + (page * 4096); start <= address && address < end)
        marks[page] = '1';
    }
  }
  return marks;
}

}  // namespace rocemu::test
