// The library's side of a completion channel.
#pragma once

#include <infiniband/verbs.h>

#include <mutex>
#include <set>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/user_context.hpp"

namespace rocemu::client::verbs {

class VerbsCq;

struct VerbsCompChannel : ibv_comp_channel {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kChannel;

  VerbsCompChannel(ibv_context* opened, abi::Handle created, os::UniqueFd events)
      : ibv_comp_channel{.context = opened, .fd = events.get()},
        ucontext{ucontext_of(opened)},
        id{created},
        socket{std::move(events)} {
    ucontext.open_channels()->add(id);
  }

  void prepare_to_destroy() {
    {
      const std::scoped_lock lock{mutex};
      throw_if_in_use(refcnt > 0);
    }
    ucontext.open_channels()->remove(id);
  }

  UserContext& ucontext;
  const abi::Handle id;
  os::GuardedFd socket;
  /// Guards `cqs` and `refcnt`.
  std::mutex mutex;
  std::set<VerbsCq*> cqs;
};

}  // namespace rocemu::client::verbs
