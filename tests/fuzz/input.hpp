// The fuzzer's bytes, read as choices. Most choices are of a plausible value, so that few inputs fail the
// first check.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <initializer_list>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

namespace rocemu::fuzz {

using Frame = std::vector<std::byte>;

class Input : public FuzzedDataProvider {
 public:
  explicit Input(Bytes bytes)
      : FuzzedDataProvider{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()} {}

  bool has_more() { return remaining_bytes() > 0; }
  bool flag() { return ConsumeBool(); }
  std::uint32_t below(std::size_t bound) {
    return ConsumeIntegralInRange<std::uint32_t>(0, static_cast<std::uint32_t>(bound - 1));
  }
  Time pause() { return Time{std::int64_t{1000} << below(24)}; }

  /// One of these, or else any value.
  template <typename T = std::uint32_t>
  T likely(std::initializer_list<std::type_identity_t<T>> values) {
    const std::size_t index = below((2 * values.size()) + 1) / 2;
    return index < values.size() ? std::data(values)[index] : ConsumeIntegral<T>();
  }

  /// Overwrites a few of them.
  void spoil(MutableBytes bytes) {
    for (unsigned count = below(8); count > 0 && !bytes.empty(); --count)
      bytes[below(bytes.size())] = std::byte{ConsumeIntegral<std::uint8_t>()};
  }

  /// The same, and may change its length.
  void damage(Frame& frame) {
    spoil(frame);
    if (below(8) == 7) frame.resize(below(frame.size() + 64));
    frame.shrink_to_fit();
  }
};

inline void insist(bool holds, const char* promise) {
  if (!holds) throw std::logic_error{promise};
}

// The targets. A crash, a sanitizer's report or an exception is a fault.
void frames(Bytes bytes);
void neighbours(Bytes bytes);
void raw_packets(Bytes bytes);
void rings(Bytes bytes);
void rules(Bytes bytes);
void cm(Bytes bytes);
void control(Bytes bytes);
void captures(Bytes bytes);
void sdp(Bytes bytes);
void peers(Bytes bytes);
void simulators(Bytes bytes);

}  // namespace rocemu::fuzz
