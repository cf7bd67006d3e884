// Reads this process's memory mappings from /proc/self/maps.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>

namespace rocemu::client::pages {

struct AddressRange {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;

  std::size_t size() const { return end - start; }
  bool is_empty() const { return end <= start; }
  bool contains(std::uintptr_t address) const { return start <= address && address < end; }
  AddressRange within(AddressRange other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
  /// `inner_pages` are the pages that the range covers whole, and `outer_pages` are all that it touches.
  AddressRange inner_pages() const;
  AddressRange outer_pages() const;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives addresses as numbers.
  void* data() const { return reinterpret_cast<void*>(start); }
};

/// A virtual memory area, which is one line of /proc/self/maps.
struct Vma : AddressRange {
  /// A combination of the `PROT_` flags.
  int protection = 0;
  bool is_shared = false;
  std::uint64_t offset = 0;
  dev_t device = 0;
  ino_t inode = 0;
  std::string name{};
};

class MemoryMap {
 public:
  MemoryMap();

  /// Returns the first VMA that ends after the address. Addresses must not go down from one call to the next.
  std::optional<Vma> from(std::uintptr_t address);

 private:
  std::optional<Vma> read_next();

  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  /// Kernels before 6.11 lack the PROCMAP_QUERY ioctl. They offer only the text, which is slow to search.
  bool takes_queries_ = true;
  std::optional<Vma> last_read_;
};

}  // namespace rocemu::client::pages
