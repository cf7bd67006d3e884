// Conversions between the verbs structures and the daemon's, where a cast will not do.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/abi/qp.hpp"

namespace rocemu::verbs {

/// Zero for a value that is none of the enum's.
constexpr std::uint32_t mtu_bytes(unsigned mtu) {
  return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? 128U << mtu : 0;
}
ibv_mtu to_verbs_mtu(std::uint32_t bytes);

abi::Gid ipv4_gid(__be32 address);

/// Throws a refusal for an address that RoCE cannot use.
abi::AddressVector to_address_vector(const ibv_ah_attr& attributes);
ibv_ah_attr to_verbs(const abi::AddressVector& vector);

abi::QpCapacity to_capacity(const ibv_qp_cap& capacity);
ibv_qp_cap to_verbs(const abi::QpCapacity& capacity);

/// Reads only the fields that the mask names. Programs leave the others uninitialised.
abi::QpAttributes to_attributes(const ibv_qp_attr& attributes, abi::Flags<abi::QpAttribute> mask);
ibv_qp_attr to_verbs(const abi::QpAttributes& attributes);

}  // namespace rocemu::verbs
