// Message sizes that are drawn at random, the same way on every machine.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tools/options/options.hpp"

namespace rocemu::clients {

/// Message sizes: a list of values and ranges, such as "0,64,1K-4K".
class Sizes {
 public:
  Sizes(std::string_view list, std::uint32_t limit);

  /// Each item of the list is equally likely, and so is each size of a range.
  std::uint32_t pick(std::uint64_t random) const;
  std::uint32_t largest() const { return largest_; }

 private:
  std::vector<NumberRange> items_;
  std::uint32_t largest_ = 0;
};

/// A random-looking number for each input (SplitMix64), the same on every machine.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value += 0x9E37'79B9'7F4A'7C15U;
  value = (value ^ (value >> 30U)) * 0xBF58'476D'1CE4'E5B9U;
  value = (value ^ (value >> 27U)) * 0x94D0'49BB'1331'11EBU;
  return value ^ (value >> 31U);
}

}  // namespace rocemu::clients
