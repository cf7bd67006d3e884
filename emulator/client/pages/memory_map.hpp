// What the kernel has mapped where in this process.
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
  /// The pages that it covers whole, and those that it touches.
  AddressRange inner_pages() const;
  AddressRange outer_pages() const;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives addresses as numbers.
  void* data() const { return reinterpret_cast<void*>(start); }
};

/// One line of /proc/self/maps.
struct Vma : AddressRange {
  /// Of the `PROT_` flags.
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

  /// The first that ends after the address. Addresses must not go down from one call to the next.
  std::optional<Vma> from(std::uintptr_t address);

 private:
  std::optional<Vma> read_next();

  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  /// Before Linux 6.11 there is only the text, which takes long to search.
  bool takes_queries_ = true;
  std::optional<Vma> last_read_;
};

}  // namespace rocemu::client::pages
