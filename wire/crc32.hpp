// The CRC-32 of Ethernet, which is most of the cost of a large packet.
#pragma once

#include <array>

#include "wire/bytes.hpp"

namespace rocemu::wire {

/// `crc` is the CRC of the preceding bytes, or zero at the start.
std::uint32_t crc32(std::uint32_t crc, Bytes bytes);

/// The bits at the start of a packet that the ICRC treats as ones, since they may change on the way.
using CrcMask = std::array<unsigned char, 36>;

/// The CRC of eight bytes of ones followed by `bytes`, with the mask's bits set. `bytes` must be at least as
/// long as the mask.
std::uint32_t masked_crc32(const CrcMask& mask, Bytes bytes);

}  // namespace rocemu::wire
