// Where a datagram goes.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/verbs/context.hpp"

namespace rocemu::verbs {

struct AddressHandle : ibv_ah {
  Context& home;
  abi::AddressVector destination;
};

}  // namespace rocemu::verbs
