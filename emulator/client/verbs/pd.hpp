// The library's side of protection domains, and of XRC domains.
#pragma once

#include "emulator/client/verbs/object_table.hpp"

namespace rocemu::verbs {

/// A hint that one thread uses some QPs. Their locks are cheap without contention, so it changes nothing.
struct ThreadDomain : ibv_td {
  std::atomic<unsigned> users = 0;
};

struct Pd : ibv_pd {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kPd;

  /// A parent domain has a base, and may have a thread domain.
  Pd(ibv_context* opened, Context& device, abi::Handle created, Pd* its_base = nullptr,
     ThreadDomain* its_threads = nullptr);
  Pd(const Pd&) = delete;
  Pd& operator=(const Pd&) = delete;
  ~Pd();

  /// A domain has no state, so one that was inherited across fork() is simply made again. librdmacm keeps
  /// one for each device, and hands it to the child's ids too.
  static Pd& in_this_process(ibv_pd* pd);

  Context& device() const { return home; }
  abi::Handle id() const { return abi::Handle{handle}; }

  std::reference_wrapper<Context> home;
  Pd* const base;
  ThreadDomain* const threads;

 private:
  void renew_if_inherited(Context& device, Process& process);
};

struct XrcDomain : ibv_xrcd {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kXrcDomain;
  Context& home;
};

}  // namespace rocemu::verbs
