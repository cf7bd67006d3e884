// The library's state for a whole process, and what a fork does to it.
#pragma once

#include <deque>
#include <mutex>
#include <set>
#include <unordered_map>

#include "emulator/client/pages/page_claim.hpp"
#include "emulator/client/ucma/session.hpp"
#include "emulator/client/verbs/device_list.hpp"

struct rdma_cm_event;
struct rdma_cm_id;

namespace rocemu::verbs {

class Context;

/// The objects that one keeps busy. Spare entries are `kNone`.
using UsedHandles = std::array<abi::Handle, 5>;

/// What is known of an object without trusting the pointer that a program passes for it.
struct Enrolment {
  abi::ObjectKind kind{};
  abi::Handle handle{};
  const Context* home = nullptr;
  UsedHandles uses{};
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
  /// With ROCEMU_LOG=info: the events that librdmacm has handed out, and the id that each keeps alive.
  std::map<const rdma_cm_event*, const rdma_cm_id*> unacknowledged_cm_events;
  /// The parent's, in a forked child. Another thread may have been changing them, so they are never freed.
  std::vector<std::shared_ptr<CmSession>> inherited_cm_sessions;
};

}  // namespace rocemu::verbs
