// Whether a buffer has been used so often that the library may touch it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace rocemu::abi {

/// The daemon's access to a small message costs far more than the library's. But where the daemon would get
/// an error, the library would crash its program. So it takes over only for memory that has just worked many
/// times.
class Streak {
 public:
  /// For each use. True once the streak is long enough, which is more than one burst.
  bool extend(std::uint64_t buffer) {
    length_ = buffer == buffer_ ? std::min(length_ + 1, kEnough) : 0;
    buffer_ = buffer;
    return length_ == kEnough;
  }

 private:
  static constexpr std::uint32_t kEnough = 64;

  std::uint64_t buffer_ = 0;
  std::uint32_t length_ = 0;
};

}  // namespace rocemu::abi
