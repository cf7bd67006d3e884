// The invariant CRC: a CRC-32 over the fields that no switch or router may change.
#pragma once

#include <cstdint>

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
std::uint32_t load_icrc(Bytes field);
void store_icrc(MutableBytes field, std::uint32_t icrc);

}  // namespace rocemu::wire
