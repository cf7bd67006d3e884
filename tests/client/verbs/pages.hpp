// Eight pages of a test's own.
#pragma once

#include <sys/mman.h>

#include <span>
#include <string>

#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/mappings.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {

class Pages {
 public:
  static inline const std::size_t total_size = 8 * system_page;
  /// With pages of 64 KiB. It is the size for arrays.
  static constexpr std::size_t kLargestSize = 8UL << 16U;

  explicit Pages(int protection, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1)
      : start_{mmap(nullptr, total_size, protection, flags, file, 0)} {
    REQUIRE(start_ != MAP_FAILED);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(start_, total_size); }

  std::span<std::byte> bytes() const { return {static_cast<std::byte*>(start_), total_size}; }

 private:
  void* start_;
};

inline std::uint64_t start_of(std::span<const std::byte> bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

/// For each page, '1' if --map-private has moved it, and '0' if not.
inline std::string moved_among(std::span<const std::byte> bytes) {
  std::string marks(bytes.size() / system_page, '0');
  for (const auto& [start, size] : mappings_named("rocemu-pages")) {
    for (std::size_t page = 0; page < marks.size(); ++page) {
      if (const std::byte* address = &bytes[page * system_page]; start <= address && address < start + size)
        marks[page] = '1';
    }
  }
  return marks;
}

}  // namespace rocemu::test
