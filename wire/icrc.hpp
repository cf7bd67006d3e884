// The invariant CRC: a CRC-32 over the fields that no switch or router may change.
#pragma once

#include <boost/endian/conversion.hpp>
#include <cstdint>
#include <cstring>

#include "wire/bytes.hpp"

namespace rocemu::wire {

inline constexpr std::size_t kIcrcSize = 4;

/// `covered` runs from the IP header through the padding, and holds at least a whole BTH.
std::uint32_t compute_icrc(Bytes covered);
/// For RoCEv1, and for InfiniBand between subnets. `covered` starts at the GRH.
std::uint32_t compute_icrc_from_grh(Bytes covered);
/// For InfiniBand with no GRH. `covered` starts at the LRH.
std::uint32_t compute_icrc_from_lrh(Bytes covered);

/// Unlike every other field, the ICRC travels low byte first.
inline std::uint32_t load_icrc(Bytes field) {
  std::uint32_t stored = 0;
  std::memcpy(&stored, field.data(), kIcrcSize);
  return boost::endian::little_to_native(stored);
}
inline void store_icrc(MutableBytes field, std::uint32_t icrc) {
  const std::uint32_t stored = boost::endian::native_to_little(icrc);
  std::memcpy(field.data(), &stored, kIcrcSize);
}

}  // namespace rocemu::wire
