// Which state changes a QP allows, and which attributes each of them takes.
#pragma once

#include "emulator/core/transport/qp_context.hpp"

namespace rocemu::transport {

using AttributeMask = abi::Flags<abi::QpAttribute>;

/// Returns the QP's attributes with the masked attributes of `given`. Throws a refusal that names the
/// transition, the mask bit or the value at fault.
abi::QpAttributes apply_attributes(const QpContext& qp, AttributeMask mask, const abi::QpAttributes& given);

/// The least that a change of state must set, the state included.
AttributeMask required_attributes(abi::QpType type, abi::QpState from, abi::QpState to);

}  // namespace rocemu::transport
