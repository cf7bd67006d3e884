#include "emulator/client/verbs/verbs_state.hpp"

#include <infiniband/verbs.h>

#include <cstddef>

#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {

// A child that kept its parent's control sockets would keep the parent's QPs alive after the parent has died.
void VerbsState::after_fork_in_child() {
  const NoCancellation no_cancellation;
  for (UserContext* context : contexts) context->disown();
  contexts.clear();
}

}  // namespace rocemu::client::verbs

// The daemon follows addresses and pins no page, so copy-on-write cannot separate it from its client.
extern "C" {
int ibv_fork_init() { return rocemu::client::verbs::Verb{__func__}.refusal(); }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
}
