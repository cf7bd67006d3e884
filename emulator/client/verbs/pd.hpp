// The library's side of protection domains, and of XRC domains.
#pragma once

#include <functional>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verbs_state.hpp"

namespace rocemu::client::verbs {

/// A thread domain is a hint that only one thread uses some QPs. Their locks are cheap without contention, so
/// it changes nothing.
struct VerbsTd : ibv_td {
  std::atomic<unsigned> users = 0;
};

struct VerbsPd : ibv_pd {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kPd;

  /// For a parent domain, `its_base` is the PD that it extends, and it may have a thread domain.
  VerbsPd(ibv_context* opened, UserContext& owner, abi::Handle created, VerbsPd* its_base = nullptr,
          VerbsTd* its_thread_domain = nullptr);
  VerbsPd(const VerbsPd&) = delete;
  VerbsPd& operator=(const VerbsPd&) = delete;
  ~VerbsPd();

  /// Validates the PD. A PD has no state, so one that was inherited across fork() is simply allocated again.
  /// librdmacm needs that: it keeps one PD for each device, and hands it to the child's ids too.
  static VerbsPd& in_this_process(ibv_pd* pd);

  abi::Handle id() const { return abi::Handle{handle}; }

  std::reference_wrapper<UserContext> ucontext;
  VerbsPd* const base;
  VerbsTd* const thread_domain;

 private:
  void renew_if_inherited(UserContext& current, VerbsState& state);
};

struct VerbsXrcd : ibv_xrcd {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kXrcDomain;
  UserContext& ucontext;
};

}  // namespace rocemu::client::verbs
