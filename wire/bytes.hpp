// Byte spans, and cursors that read and write big-endian fields.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <boost/endian/conversion.hpp>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace rocemu {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

/// Into the start of `to`. With GCC 12, `std::ranges::copy` would move one byte at a time.
constexpr void copy_bytes(Bytes from, MutableBytes to) {
  std::copy(from.begin(), from.end(), to.first(from.size()).begin());
}

}  // namespace rocemu

namespace rocemu::wire {

/// The smallest unsigned type that holds a field of that many bytes.
template <std::size_t Size>
using WordFor = std::conditional_t<(Size <= 2), std::uint16_t,
                                   std::conditional_t<(Size <= 4), std::uint32_t, std::uint64_t>>;

/// Reads fields in order. The caller checks the length once, for a whole header.
class Reader {
 public:
  explicit constexpr Reader(Bytes bytes) : rest_{bytes} {}

  template <std::unsigned_integral T, std::size_t Size = sizeof(T)>
  T read() {
    WordFor<Size> word = 0;
    std::memcpy(&word, take(Size).data(), Size);
    return static_cast<T>(boost::endian::big_to_native(word) >> (8 * (sizeof word - Size)));
  }

  constexpr Bytes take(std::size_t size) {
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  constexpr Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
};

/// Writes fields in order into a buffer that is known to be large enough.
class Writer {
 public:
  explicit constexpr Writer(MutableBytes bytes) : rest_{bytes} {}

  template <std::size_t Size>
  constexpr void write(std::uint64_t value) {
    using Word = WordFor<Size>;
    const Word word = boost::endian::native_to_big(static_cast<Word>(value << (8 * (sizeof(Word) - Size))));
    std::copy_n(std::bit_cast<std::array<std::byte, sizeof word>>(word).begin(), Size, take(Size).begin());
  }

  constexpr void write(Bytes bytes) { copy_bytes(bytes, take(bytes.size())); }

  constexpr MutableBytes take(std::size_t size) {
    const MutableBytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  constexpr MutableBytes rest() const { return rest_; }

 private:
  MutableBytes rest_;
};

}  // namespace rocemu::wire
