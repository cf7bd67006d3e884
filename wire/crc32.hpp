// The CRC-32 of Ethernet, which is most of the cost of a large packet.
#pragma once

#include "wire/bytes.hpp"

namespace rocemu::wire {

/// `crc` is that of the bytes before, or zero.
std::uint32_t crc32(std::uint32_t crc, Bytes bytes);

}  // namespace rocemu::wire
