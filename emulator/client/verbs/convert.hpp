// Conversions between the verbs structures and the daemon's, where a cast will not do.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/abi/qp.hpp"

namespace rocemu::client::verbs {

abi::AddressVector to_address_vector(const ibv_ah_attr& attributes);
ibv_ah_attr to_verbs(const abi::AddressVector& vector);

abi::QpCapacity to_capacity(const ibv_qp_cap& capacity);
ibv_qp_cap to_verbs(const abi::QpCapacity& capacity);

/// Reads only the fields that the mask names. Programs leave the others uninitialised.
abi::QpAttributes to_attributes(const ibv_qp_attr& attributes, abi::Flags<abi::QpAttribute> mask);
ibv_qp_attr to_verbs(const abi::QpAttributes& attributes);

}  // namespace rocemu::client::verbs
