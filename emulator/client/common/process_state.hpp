// State that the library keeps for a whole process, and what fork() does to it.
#pragma once

#include <cstdint>
#include <mutex>

#include "emulator/client/common/signal_proof_mutex.hpp"

namespace rocemu::client {

/// Each of these has one `ProcessState`. A forked child resets them in this order: it must have its own copy
/// of the moved pages before it writes to the heap, which may lie in them.
enum class Subsystem : std::uint8_t { kPages, kCallSites, kVerbs, kUcma };

/// A state is created on first use, so a program that never calls a verb pays nothing. It is never destroyed,
/// since other threads and exit handlers may still be calling verbs. Its hooks run under `process_mutex`.
class ProcessState {
 public:
  virtual ~ProcessState() = default;

  virtual void before_fork() {}
  virtual void after_fork_in_parent() {}
  virtual void after_fork_in_child() = 0;
};

/// Guards every `ProcessState`. It is held across fork(), so a child never inherits a half-made change. The
/// first call installs the fork handlers.
SignalProofMutex& process_mutex();

/// The subsystem's state, or null before its first use. The caller holds `process_mutex`.
ProcessState*& state_slot(Subsystem subsystem);

/// Holds `process_mutex` and gives access to one state. The mutex is not recursive, so these cannot nest.
template <typename State>
class Locked {
 public:
  State* operator->() const { return state_; }
  State& operator*() const { return *state_; }

 private:
  static State* find_or_create() {
    ProcessState*& slot = state_slot(State::kSubsystem);
    if (slot == nullptr) slot = new State;
    return static_cast<State*>(slot);
  }

  std::scoped_lock<SignalProofMutex> lock_{process_mutex()};
  State* state_ = find_or_create();
};

}  // namespace rocemu::client
