// The library's side of an address handle, which says where a UD send goes.
#pragma once

#include <infiniband/verbs.h>

#include "emulator/abi/control.hpp"
#include "emulator/client/verbs/user_context.hpp"

namespace rocemu::client::verbs {

struct VerbsAh : ibv_ah {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kAddressHandle;

  UserContext& ucontext;
  abi::AddressVector destination;
};

}  // namespace rocemu::client::verbs
