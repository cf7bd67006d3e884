// A buffer for a path that needs no heap, since a hook may run inside malloc() or a signal handler.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace rocemu::client::interpose {

class PathBuffer {
 public:
  /// The capacity is far below PATH_MAX, because signal stacks can be small. No redirected path comes near
  /// it.
  static constexpr std::size_t kCapacity = 1024;

  const char* c_str() const { return text_.data(); }
  std::string_view view() const { return {text_.data(), size_}; }

  /// Returns false, and changes nothing, if there is no room.
  bool append(std::string_view more) {
    if (more.size() >= kCapacity - size_) return false;
    truncate(size_ + more.copy(&text_.at(size_), more.size()));
    return true;
  }

  void truncate(std::size_t size) {
    size_ = size;
    text_.at(size) = '\0';
  }

  /// `read` takes a buffer and its size, and returns a length or -1. False if it failed or may be cut short.
  template <typename Read>
  bool fill(Read read) {
    const long size = read(text_.data(), kCapacity);
    const bool is_whole = size > 0 && static_cast<std::size_t>(size) < kCapacity;
    truncate(is_whole ? static_cast<std::size_t>(size) : 0);
    return is_whole;
  }

 private:
  std::array<char, kCapacity> text_{};
  std::size_t size_ = 0;
};

}  // namespace rocemu::client::interpose
