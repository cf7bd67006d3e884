// What a thread does when it polls CQs in vain: it yields its core, or on a busy machine it sleeps.
#pragma once

#include <chrono>
#include <cstdint>

#include "emulator/abi/poll_wait.hpp"
#include "emulator/os/yield_backoff.hpp"

namespace rocemu::client::verbs {

/// The engine or the peer may need the poller's core. But a yield puts the poller behind every busy process
/// for a whole time slice, whereas a sleeper is woken ahead of those. So while yields are slow, the poller
/// sleeps until the daemon has written a CQE or any other memory of its process.
///
/// A thread may look at other CQs, sockets or memory between two polls of a CQ. So it gives way only when it
/// comes back to the same CQ and has found nothing in between, and it sleeps for less time than a slow yield
/// takes.
class PollBackoff {
 public:
  static PollBackoff& of_this_thread();

  void note_completions();
  void note_send();
  /// Call this before a look at a CQ's ring, so that no later CQE is slept through.
  std::uint32_t updates_in(const abi::PollWait& wait) const { return is_sleeping_ ? wait.updates() : 0; }
  /// Call this when the CQ was empty. Returns true if the thread has left its core meanwhile.
  bool note_empty(const void* cq, abi::PollWait& wait, std::uint32_t updates);
  /// Serves the program's own `sched_yield`.
  void yield_for_program();

 private:
  using Duration = os::YieldBackoff::Duration;

  void note_work();
  /// True if the thread has been round all that it polls.
  bool has_come_round(const void* cq, std::uint32_t updates);
  bool give_way(abi::PollWait& wait, std::uint32_t updates);
  bool yield(Duration now);
  void note_yield(Duration start, Duration taken);

  /// The CQ at which a round ends. The thread may never poll that again, so after `patience_` polls of
  /// others, another takes its place and the patience doubles.
  const void* anchor_ = nullptr;
  std::uint32_t updates_at_anchor_ = 0;
  std::uint32_t other_polls_ = 0;
  std::uint32_t patience_ = 0;
  /// How many other polls the last whole round had.
  std::uint32_t last_round_ = 0;
  /// The thread's last poll was empty, and it has neither sent nor yielded since.
  bool is_idle_ = false;

  os::YieldBackoff yields_;
  /// It begins when the thread gets its core back, and ends when the thread sends.
  os::CoreHold hold_;
  /// Counts down from the last slow yield.
  unsigned quick_yields_to_go_ = 0;
  bool is_sleeping_ = false;
  Duration sleeps_until_{};
  /// Nothing wakes a sleeper for a socket. A thread that sends in the middle of a wait, with no update from
  /// the daemon, has such a source of work. So it yields in its next few waits, however slow that is.
  bool is_in_wait_ = false;
  unsigned yielding_waits_ = 0;
};

}  // namespace rocemu::client::verbs
