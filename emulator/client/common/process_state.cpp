#include "emulator/client/common/process_state.hpp"

#include "emulator/client/verbs/user_context.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::verbs {
namespace {

void before_fork() {
  Process& process = Process::get();
  process.mutex.lock();
  try {
    if (process.pages.has_moved_any) process.pages.for_child.copy();
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kError, std::string{"a forked child shares registered pages: "} + error.what());
  }
}

void after_fork_in_parent() {
  Process& process = Process::get();
  process.pages.for_child.discard();
  process.mutex.unlock();
}

// A child that kept its parent's connections would keep the parent's QPs alive after its death.
void after_fork_in_child() {
  Process& process = Process::get();
  process.pages.for_child.put_in_place();
  process.pages = {};
  const NoCancellation no_cancellation;
  for (Context* context : process.contexts) context->disown();
  process.contexts.clear();
  if (process.cm_session) {
    process.cm_session->disown();
    process.inherited_cm_sessions.push_back(std::move(process.cm_session));
  }
  process.cm_files.clear();
  process.unacknowledged_cm_events.clear();
  process.mutex.unlock();
}

}  // namespace

Process& Process::get() {
  static Process* const process = [] {
    auto* created = new Process;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return created;
  }();
  return *process;
}

}  // namespace rocemu::verbs

// The daemon follows addresses and pins no page, so copy-on-write cannot separate it from its client.
extern "C" {
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
}
