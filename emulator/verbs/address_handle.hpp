// Where a datagram goes.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/abi/work.hpp"

namespace rocemu::verbs {

struct AddressHandle : ibv_ah {
  abi::AddressVector destination;
};

}  // namespace rocemu::verbs
