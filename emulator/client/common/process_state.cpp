#include "emulator/client/common/process_state.hpp"

#include <pthread.h>

#include <array>
#include <cstddef>

#include "emulator/client/common/signal_proof_mutex.hpp"

namespace rocemu::client {

namespace {

constinit SignalProofMutex state_mutex;
constinit std::array<ProcessState*, static_cast<std::size_t>(Subsystem::kUcma) + 1> states{};

void tell_states(void (ProcessState::*hook)()) {
  for (ProcessState* state : states) {
    if (state != nullptr) (state->*hook)();
  }
}

void prepare_fork() {
  // Going through the function waits for its first call to end, which a child could never see happen.
  process_mutex().lock();
  tell_states(&ProcessState::before_fork);
}

void resume_parent() {
  tell_states(&ProcessState::after_fork_in_parent);
  state_mutex.unlock();
}

void resume_child() {
  tell_states(&ProcessState::after_fork_in_child);
  state_mutex.unlock();
}

}  // namespace

SignalProofMutex& process_mutex() {
  [[maybe_unused]] static const int installed = pthread_atfork(prepare_fork, resume_parent, resume_child);
  return state_mutex;
}

ProcessState*& state_slot(Subsystem subsystem) { return states.at(static_cast<std::size_t>(subsystem)); }

}  // namespace rocemu::client
