// CRC-32 by carry-less multiplication, for the two cases in which ISA-L is slow. First, ISA-L needs a
// packet's masked headers as a copy, which costs more than a small packet's CRC. Second, it multiplies more
// than 128 bits at a time only with AVX-512, which Zen 3 and Alder Lake lack.
//
// Bytes are folded into a block of 16 that has the same CRC. Only crc32.cpp includes this, on x86-64.
#pragma once

#include <immintrin.h>

#include "wire/crc32.hpp"

namespace rocemu::wire::folding {

/// x to that power modulo the polynomial, bit-reflected as the multiplier needs it.
consteval long long factor_for(std::size_t power) {
  std::uint32_t rest = 0x8000'0000;
  for (; power > 0; --power) rest = (rest >> 1U) ^ ((rest & 1U) != 0 ? 0xEDB8'8320 : 0);
  return static_cast<long long>(rest) * 2;
}

/// These move a block that many bytes on.
template <std::size_t Distance>
__m128i factors() {
  return _mm_set_epi64x(factor_for((8 * Distance) - 32), factor_for((8 * Distance) + 32));
}

inline __m128i load(const void* bytes) { return _mm_loadu_si128(static_cast<const __m128i*>(bytes)); }

[[gnu::target("avx,pclmul")]] inline __m128i fold(__m128i earlier, __m128i later) {
  return _mm_clmulepi64_si128(earlier, factors<16>(), 0x00) ^
         _mm_clmulepi64_si128(earlier, factors<16>(), 0x11) ^ later;
}

/// Reduces a block to its CRC: to 96 bits, to 64, and by Barrett's method to 32.
[[gnu::target("avx,pclmul")]] inline std::uint32_t reduce(__m128i block) {
  const __m128i low_word = _mm_set_epi32(0, 0, 0, -1);
  const __m128i polynomial_and_inverse = _mm_set_epi64x(0x1'F701'1641, 0x1'DB71'0641);
  block = _mm_clmulepi64_si128(block, factors<16>(), 0x10) ^ _mm_srli_si128(block, 8);
  block = _mm_clmulepi64_si128(block & low_word, _mm_set_epi64x(0, factor_for(64)), 0x00) ^
          _mm_srli_si128(block, 4);
  const __m128i quotient = _mm_clmulepi64_si128(block & low_word, polynomial_and_inverse, 0x10) & low_word;
  return ~static_cast<std::uint32_t>(
      _mm_extract_epi32(block ^ _mm_clmulepi64_si128(quotient, polynomial_and_inverse, 0x00), 1));
}

/// `block` stands for the first `done` of the bytes, which are at least 16.
[[gnu::target("avx,pclmul")]] inline std::uint32_t finish(__m128i block, Bytes bytes, std::size_t done) {
  const std::size_t left = (bytes.size() - done) % 16;
  for (; done != bytes.size() - left; done += 16) block = fold(block, load(&bytes[done]));
  if (left == 0) return reduce(block);

  // A window on this shifts a block either way. The last 16 bytes are loaded whole, and give those that are
  // left.
  static constexpr auto kShifts = [] {
    std::array<signed char, 48> shifts{};
    for (std::size_t index = 0; index < shifts.size(); ++index)
      shifts.at(index) = static_cast<signed char>(index / 16 == 1 ? index % 16 : 0x80);
    return shifts;
  }();
  const __m128i down = load(&kShifts[16 + left]);
  return reduce(fold(_mm_shuffle_epi8(block, load(&kShifts[left])),
                     _mm_blendv_epi8(_mm_shuffle_epi8(block, down), load(bytes.last(16).data()), down)));
}

[[gnu::target("avx,pclmul")]] inline __m128i fold_masked(const CrcMask& mask, Bytes bytes) {
  // The CRC starts from all ones, which cancel the first four bytes. Leading zeros change nothing.
  const __m128i first =
      _mm_slli_si128(load(bytes.data()) | load(mask.data()), 12) | _mm_set_epi32(0, -1, 0, 0);
  return fold(fold(first, load(&bytes[4]) | load(&mask[4])), load(&bytes[20]) | load(&mask[20]));
}

template <std::size_t Distance>
[[gnu::target("avx2,vpclmulqdq,pclmul")]] __m256i fold_two(__m256i earlier, __m256i later) {
  const __m256i both = _mm256_broadcastsi128_si256(factors<Distance>());
  return _mm256_clmulepi64_epi128(earlier, both, 0x00) ^ _mm256_clmulepi64_epi128(earlier, both, 0x11) ^
         later;
}

[[gnu::target("avx2")]] inline __m256i take_two(Reader& in) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in.take(32).data()));
}

/// The CRC of at least 128 bytes, folded in four chains that do not wait for each other.
[[gnu::target("avx2,vpclmulqdq,pclmul")]] inline std::uint32_t crc32_of_many(std::uint32_t crc, Bytes bytes) {
  Reader in{bytes};
  __m256i first = take_two(in) ^ _mm256_set_epi64x(0, 0, 0, ~crc);
  __m256i second = take_two(in);
  __m256i third = take_two(in);
  __m256i fourth = take_two(in);
  while (in.rest().size() >= 128) {
    first = fold_two<128>(first, take_two(in));
    second = fold_two<128>(second, take_two(in));
    third = fold_two<128>(third, take_two(in));
    fourth = fold_two<128>(fourth, take_two(in));
  }
  const __m256i all = fold_two<64>(fold_two<32>(first, second), fold_two<32>(third, fourth));
  return finish(fold(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)), bytes,
                bytes.size() - in.rest().size());
}

}  // namespace rocemu::wire::folding
