// The library's side of a protection domain.
#pragma once

#include "emulator/verbs/context.hpp"

namespace rocemu::verbs {

struct Domain : ibv_pd {
  /// A domain has no state, so one that was inherited across fork() is simply made again. librdmacm keeps
  /// one for each device, and hands it to the child's ids too.
  static Domain& in_this_process(ibv_pd* pd);

  Context& device() const { return home; }
  abi::Handle id() const { return abi::Handle{handle}; }

  std::reference_wrapper<Context> home;
};

}  // namespace rocemu::verbs
