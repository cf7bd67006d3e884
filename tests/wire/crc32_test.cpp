// The CRC, against zlib's.
#include "wire/crc32.hpp"

#include <zlib.h>

#include <random>

#include "tests/support/test.hpp"

namespace rocemu::wire {
namespace {

TEST_CASE("The CRC is right at every length and alignment, with a mask and without") {
  std::minstd_rand random{GENERATE(1U, 2U)};
  const auto next_byte = [&] { return static_cast<unsigned char>(random()); };
  const auto by_zlib = [](std::uint32_t crc, const std::vector<unsigned char>& bytes) {
    return bytes.empty() ? crc : ::crc32(crc, bytes.data(), static_cast<unsigned>(bytes.size()));
  };
  for (std::size_t size = 0; size < 4300; size += size < 700 ? 1 : 61) {
    std::vector<unsigned char> storage(size + (size % 7));
    std::ranges::generate(storage, next_byte);
    const Bytes bytes = std::as_bytes(std::span{storage}.last(size));
    std::vector<unsigned char> copy(storage.end() - static_cast<std::ptrdiff_t>(size), storage.end());
    const auto before = static_cast<std::uint32_t>(random());
    CAPTURE(size);
    REQUIRE(crc32(before, bytes) == by_zlib(before, copy));

    CrcMask mask{};
    if (size < mask.size()) continue;
    for (std::size_t index = 0; index < mask.size(); ++index) copy[index] |= mask.at(index) = next_byte();
    copy.insert(copy.begin(), 8, 0xFF);
    REQUIRE(masked_crc32(mask, bytes) == by_zlib(0, copy));
  }
}

}  // namespace

}  // namespace rocemu::wire
