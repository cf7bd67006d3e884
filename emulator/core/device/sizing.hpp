// What a client gets when it asks for a queue. Depths are rounded up to a power of two, as on hardware, but
// not past the device's limit. A size above that throws an `ErrnoError` that names the field.
#pragma once

#include "emulator/abi/control.hpp"

namespace rocemu::device {

/// Under `--check` nothing is rounded up, since other hardware may round differently or not at all.
enum class Sizing : std::uint8_t { kRounded, kExact };

std::uint32_t grant_cq_depth(std::uint32_t requested, const abi::Limits& limits, Sizing sizing);
abi::QueueSize grant_srq_size(abi::QueueSize requested, const abi::Limits& limits, Sizing sizing);
abi::QueueSize grant_wq_size(abi::QueueSize requested, const abi::Limits& limits, Sizing sizing);
abi::QpCapacity grant_qp_capacity(const abi::QpCapacity& requested, bool has_own_receives,
                                  const abi::Limits& limits, Sizing sizing);

/// How many objects of a kind one device holds.
std::uint64_t device_limit(abi::ObjectKind kind, const abi::Limits& limits);

}  // namespace rocemu::device
