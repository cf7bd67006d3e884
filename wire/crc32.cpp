#include "wire/crc32.hpp"

#include <isa-l/crc.h>

#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace rocemu::wire {
namespace {

std::uint32_t crc32_by_library(std::uint32_t crc, const void* bytes, std::size_t size) {
  crc = crc32_gzip_refl(crc, static_cast<const unsigned char*>(bytes), size);
#ifdef __x86_64__
  // ISA-L 2.30 leaves the upper halves of the vector registers in use. On recent processors the next SSE
  // instruction then takes longer than the whole CRC.
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
  return crc;
}

#ifdef __x86_64__
// ISA-L multiplies more than 128 bits at a time only with AVX-512. Where there are 256-bit multiplies without
// that, as on Zen 3 and Alder Lake, this takes half the time. It folds the bytes into 32 that have the same
// CRC.

/// x to that power modulo the polynomial, bit-reflected as the multiplier needs it.
constexpr long long factor_for(std::size_t power) {
  std::uint32_t rest = 0x8000'0000;
  for (; power > 0; --power) rest = (rest >> 1U) ^ ((rest & 1U) != 0 ? 0xEDB8'8320 : 0);
  return static_cast<long long>(std::uint64_t{rest} << 1U);
}

/// Moves `earlier` that many bytes on, and adds it to what is there.
template <std::size_t Distance>
[[gnu::target("avx2,vpclmulqdq")]] __m256i fold(__m256i earlier, __m256i later) {
  constexpr long long kLow = factor_for((8 * Distance) + 32);
  constexpr long long kHigh = factor_for((8 * Distance) - 32);
  const __m256i factors = _mm256_set_epi64x(kHigh, kLow, kHigh, kLow);
  return _mm256_clmulepi64_epi128(earlier, factors, 0x00) ^ _mm256_clmulepi64_epi128(earlier, factors, 0x11) ^
         later;
}

[[gnu::target("avx2")]] __m256i take_block(Reader& in) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in.take(sizeof(__m256i)).data()));
}

[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t crc32_by_folding(std::uint32_t crc, Bytes bytes) {
  constexpr std::size_t kBlock = sizeof(__m256i);
  Reader in{bytes};
  __m256i first = take_block(in) ^ _mm256_set_epi64x(0, 0, 0, ~crc);
  __m256i second = take_block(in);
  __m256i third = take_block(in);
  __m256i fourth = take_block(in);
  while (in.rest().size() >= 4 * kBlock) {
    first = fold<4 * kBlock>(first, take_block(in));
    second = fold<4 * kBlock>(second, take_block(in));
    third = fold<4 * kBlock>(third, take_block(in));
    fourth = fold<4 * kBlock>(fourth, take_block(in));
  }
  __m256i all = fold<2 * kBlock>(fold<kBlock>(first, second), fold<kBlock>(third, fourth));
  while (in.rest().size() >= kBlock) all = fold<kBlock>(all, take_block(in));

  std::array<std::byte, 2 * kBlock> last;
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(last.data()), all);
  copy_bytes(in.rest(), MutableBytes{last}.subspan(kBlock));
  return crc32_by_library(~0U, last.data(), kBlock + in.rest().size());
}
#endif

}  // namespace

std::uint32_t crc32(std::uint32_t crc, Bytes bytes) {
#ifdef __x86_64__
  constexpr std::size_t kLeastToFold = 512;
  if (bytes.size() >= kLeastToFold && __builtin_cpu_supports("vpclmulqdq") &&
      __builtin_cpu_supports("avx2") && !__builtin_cpu_supports("avx512f"))
    return crc32_by_folding(crc, bytes);
#endif
  return crc32_by_library(crc, bytes.data(), bytes.size());
}

}  // namespace rocemu::wire
