// What a client gets when it asks for a queue. Depths are rounded up to a power of two, as on
// hardware. A size above the device's limits throws a refusal that names the field.
#pragma once

#include "emulator/abi/control.hpp"

namespace rocemu::device {

std::uint32_t grant_cq_depth(std::uint32_t requested);
abi::QueueSize grant_srq_size(abi::QueueSize requested);
abi::QpCapacity grant_qp_capacity(const abi::QpCapacity& requested, bool shares_receives);

/// How many objects of a kind one device holds.
std::uint32_t device_limit(abi::ObjectKind kind);

}  // namespace rocemu::device
