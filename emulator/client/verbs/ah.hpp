// Where a datagram goes.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/client/verbs/object_table.hpp"

namespace rocemu::verbs {

struct AddressHandle : ibv_ah {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kAddressHandle;

  Context& home;
  abi::AddressVector destination;
};

}  // namespace rocemu::verbs
