// What the rdma_cm emulation keeps for a whole process.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/ucma/session.hpp"

struct rdma_cm_event;
struct rdma_cm_id;

namespace rocemu::client::ucma {

struct UcmaState final : ProcessState {
  static constexpr Subsystem kSubsystem = Subsystem::kUcma;

  /// A child that kept its parent's session would keep the parent's ids alive after the parent has died.
  void after_fork_in_child() override {
    const NoCancellation no_cancellation;
    if (session) {
      session->disown();
      inherited_sessions.push_back(std::move(session));
    }
    files.clear();
    unacknowledged_events.clear();
  }

  std::shared_ptr<CmSession> session;
  /// The event channels, by descriptor. An entry outlives its channel, until another channel gets the number.
  std::map<int, CmFile> files;
  /// With ROCEMU_LOG=info: the events that librdmacm has handed out, and the id that each keeps alive.
  std::map<const rdma_cm_event*, const rdma_cm_id*> unacknowledged_events;
  /// The parent's sessions, in a forked child. Another thread may have been changing them, so they are never
  /// freed.
  std::vector<std::shared_ptr<CmSession>> inherited_sessions;
};

}  // namespace rocemu::client::ucma
