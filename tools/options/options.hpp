// Named values as text, from the command line or from a peer, checked as they are read.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace rocemu::clients {

/// What the user asked for cannot be done. Any other exception is a finding.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Both ends are included.
struct Range {
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
};

/// Decimal, with an optional K, M or G for powers of 1024. `what` names the value in the error.
std::uint64_t parse_number(std::string_view text, std::string_view what, Range range = {});
std::vector<std::string_view> split(std::string_view text, char separator);

struct Options {
  std::map<std::string, std::string> values;

  bool has(const std::string& name) const { return values.contains(name); }
  std::string text(const std::string& name, const std::string& fallback = "") const;
  std::uint64_t number(const std::string& name, Range range = {}, const std::string& fallback = "") const;
};

/// Message sizes: a list of values and ranges, such as "0,64,1K-4K".
class Sizes {
 public:
  Sizes(std::string_view list, std::uint32_t limit);

  /// Each item of the list is equally likely, and so is each size of a range.
  std::uint32_t pick(std::uint64_t random) const;
  std::uint32_t largest() const { return largest_; }

 private:
  std::vector<Range> items_;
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
