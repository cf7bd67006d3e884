// The rules of `ibv_modify_qp`: which state changes a QP allows, which attributes each takes, and which
// values.
#pragma once

#include "emulator/abi/limits.hpp"
#include "emulator/abi/qp.hpp"
#include "emulator/core/transport/qp_path.hpp"

namespace rocemu::transport {

using AttributeMask = abi::Flags<abi::QpAttribute>;

/// Returns `current` with the masked attributes of `given`. Throws an `ErrnoError` that names the transition
/// or the mask bit that is wrong.
abi::QpAttributes apply_attributes(abi::QpType type, const abi::QpAttributes& current, AttributeMask mask,
                                   const abi::QpAttributes& given);

/// Throws an `ErrnoError` that names a value which the device or its ports do not allow.
void check_attribute_values(AttributeMask mask, const abi::QpAttributes& next, const QpPath& current_path,
                            const abi::Limits& limits);

/// The attributes that a change of state must set, including the state.
AttributeMask required_attributes(abi::QpType type, abi::QpState from, abi::QpState to);

}  // namespace rocemu::transport
