// A QP's whole context as JSON, under the names that verbs has. They are a public interface.
#pragma once

#include "emulator/core/device/context.hpp"
#include "emulator/os/json.hpp"

namespace rocemu::daemon {

/// Who it is, and its counters.
Json qp_summary(const transport::QpContext& qp, pid_t pid);
Json qp_context(const device::Context& owner, const transport::QueuePair& pair, pid_t pid, Time now);

}  // namespace rocemu::daemon
