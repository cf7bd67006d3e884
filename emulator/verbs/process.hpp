// The library's state for a whole process, and what a fork does to it.
#pragma once

#include <deque>
#include <mutex>
#include <set>
#include <unordered_map>

#include "emulator/verbs/cm/session.hpp"
#include "emulator/verbs/device_list.hpp"
#include "emulator/verbs/pages/page_claim.hpp"

namespace rocemu::verbs {

class Context;

/// What is known of an object without trusting the pointer that a program passes for it.
struct Enrolment {
  abi::ObjectKind kind{};
  abi::Handle handle{};
  const Context* home = nullptr;
};

struct Process {
  /// Made on first use, so a program that never calls a verb pays nothing. Never destroyed, since other
  /// threads and exit handlers may still be calling verbs.
  static Process& get();

  /// Held across a fork.
  SignalProofMutex mutex;
  std::deque<Device> devices;
  std::set<Context*> contexts;
  /// By the address that the program has.
  std::unordered_map<const void*, Enrolment> objects;
  ClaimedPages pages;
  std::shared_ptr<CmSession> cm_session;
  /// By descriptor. An entry stays after its channel is closed, until another channel gets the number.
  std::map<int, CmFile> cm_files;
  /// The parent's, in a forked child. Another thread may have been changing them, so they are never freed.
  std::vector<std::shared_ptr<CmSession>> inherited_cm_sessions;
};

}  // namespace rocemu::verbs
