// The CRC-32 of Ethernet, which is most of the cost of a large packet.
#pragma once

#include <array>

#include "wire/bytes.hpp"

namespace rocemu::wire {

/// `crc` is that of the bytes before, or zero.
std::uint32_t crc32(std::uint32_t crc, Bytes bytes);

/// For the first bytes of a packet.
using CrcMask = std::array<unsigned char, 36>;

/// That of eight bytes of ones and then `bytes`, with the bits of the mask set in them. They are at least as
/// long as the mask.
std::uint32_t masked_crc32(const CrcMask& mask, Bytes bytes);

}  // namespace rocemu::wire
