// From the `ibv_context` that a program holds to the `UserContext` that serves it in this process.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/abi/control.hpp"
#include "emulator/client/verbs/user_context.hpp"

namespace rocemu::client::verbs {

/// For a verb that is given no object. In a forked child it connects to the daemon again, which may throw.
UserContext& ucontext_of(ibv_context* context);

/// The limits and tables that never change while a device is open. It makes no call to the daemon.
const abi::OpenDevice::Reply& device_info_of(ibv_context* context);

}  // namespace rocemu::client::verbs
