#include "emulator/verbs/process.hpp"

#include "emulator/verbs/context.hpp"

namespace rocemu::verbs {
namespace {

// A child that kept its parent's connections would keep the parent's QPs alive after its death.
void after_fork_in_child() {
  Process& process = Process::get();
  const NoCancellation no_cancellation;
  for (Context* context : process.contexts) context->disown();
  process.contexts.clear();
  if (process.cm_session) {
    process.cm_session->disown();
    process.inherited_cm_sessions.push_back(std::move(process.cm_session));
  }
  process.cm_files.clear();
  process.mutex.unlock();
}

}  // namespace

Process& Process::get() {
  static Process* const process = [] {
    auto* created = new Process;
    pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, after_fork_in_child);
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
