// Which state changes a QP allows, and which attributes each of them takes.
#pragma once

#include "emulator/abi/qp.hpp"
#include "emulator/transport/local_port.hpp"

namespace rocemu::transport {

using AttributeMask = abi::Flags<abi::QpAttribute>;

/// Returns `current` with the masked attributes of `given`. Throws a refusal that names the transition,
/// the mask bit or the value at fault.
abi::QpAttributes apply_attributes(abi::QpType type, const abi::QpAttributes& current, AttributeMask mask,
                                   const abi::QpAttributes& given, const LocalPort& port);

/// The least that a change of state must set, the state included.
AttributeMask required_attributes(abi::QpType type, abi::QpState from, abi::QpState to);

}  // namespace rocemu::transport
