// The `ibv_wr_*` calls, which build send requests piece by piece and post them as a batch.
#pragma once

#include <cstdint>

#include "emulator/client/verbs/qp.hpp"

namespace rocemu::client::verbs {

/// The operations that a QP of this type can have, as `ibv_qp_create_send_ops_flags`.
std::uint64_t send_operations_of(abi::QpType type);

/// Fills in the QP's `ibv_qp_ex` table. `operations` are `ibv_qp_create_send_ops_flags`.
void install_wr_calls(VerbsQp& extended, std::uint64_t operations);

}  // namespace rocemu::client::verbs
