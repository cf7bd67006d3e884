#include "wire/crc32.hpp"

#include <isa-l/crc.h>

#include <tuple>

#ifdef __x86_64__
#include "wire/crc32_folding.hpp"
#endif

namespace rocemu::wire {
namespace {

/// From here on, wider multiplies pay.
[[maybe_unused]] constexpr std::size_t kManyBytes = 256;

#ifdef __x86_64__
[[gnu::target("avx,pclmul"), gnu::flatten]] std::uint32_t masked_by_folding(const CrcMask& mask,
                                                                            Bytes bytes) {
  const __m128i block = folding::fold_masked(mask, bytes);
  const Bytes rest = bytes.subspan(mask.size());
  return rest.size() < kManyBytes ? folding::finish(block, bytes, mask.size())
                                  : crc32(folding::reduce(block), rest);
}
#endif

[[gnu::noinline]] std::uint32_t masked_by_copying(const CrcMask& mask, Bytes bytes) {
  std::array<std::byte, 8 + std::tuple_size_v<CrcMask>> start{};
  start.fill(std::byte{0xFF});
  for (std::size_t index = 0; index < mask.size(); ++index)
    start.at(8 + index) = bytes[index] | std::byte{mask.at(index)};
  return crc32(crc32(0, start), bytes.subspan(mask.size()));
}

}  // namespace

[[gnu::noinline]] std::uint32_t crc32(std::uint32_t crc, Bytes bytes) {
#ifdef __x86_64__
  if (bytes.size() >= kManyBytes && __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
      !__builtin_cpu_supports("avx512f"))
    return folding::crc32_of_many(crc, bytes);
#endif
  crc = crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
#ifdef __x86_64__
  // ISA-L 2.30 leaves the upper halves of the vector registers in use. On recent processors the next SSE
  // instruction then takes longer than the whole CRC.
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
  return crc;
}

std::uint32_t masked_crc32(const CrcMask& mask, Bytes bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("pclmul") && __builtin_cpu_supports("avx"))
    return masked_by_folding(mask, bytes);
#endif
  return masked_by_copying(mask, bytes);
}

}  // namespace rocemu::wire
