#include "emulator/client/verbs/poll_backoff.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "emulator/client/common/hook.hpp"
#include "emulator/os/futex.hpp"

namespace rocemu::client::verbs {
namespace {

std::chrono::nanoseconds monotonic_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

void yield_core() { syscall(SYS_sched_yield); }

}  // namespace

PollBackoff& PollBackoff::of_this_thread() {
  // Other models may allocate on access, and allocators call `sched_yield` under their own locks.
  [[gnu::tls_model("initial-exec")]] static thread_local constinit PollBackoff backoff;
  return backoff;
}

void PollBackoff::note_completions() {
  note_work();
  hold_.note_work();
}

void PollBackoff::note_send() {
  constexpr unsigned kYieldingWaits = 16;
  if (is_in_wait_) yielding_waits_ = kYieldingWaits;
  note_work();
  hold_.end();
}

void PollBackoff::note_work() {
  anchor_ = nullptr;
  is_idle_ = false;
  is_in_wait_ = false;
}

bool PollBackoff::has_come_round(const void* cq, std::uint32_t updates) {
  if (cq == anchor_) {
    last_round_ = std::exchange(other_polls_, 0);
    if (std::exchange(updates_at_anchor_, updates) == updates) return true;
    is_in_wait_ = false;
    return false;
  }
  if (anchor_ != nullptr && ++other_polls_ < patience_) return false;
  patience_ = anchor_ != nullptr ? 2 * patience_ : last_round_ + 2;
  anchor_ = cq;
  updates_at_anchor_ = updates;
  other_polls_ = 0;
  return false;
}

bool PollBackoff::note_empty(const void* cq, abi::PollWait& wait, std::uint32_t updates) {
  // Our own yields pass through `yield_for_program` too.
  is_idle_ = false;
  const bool has_left_core = has_come_round(cq, updates) && give_way(wait, updates);
  is_idle_ = true;
  return has_left_core;
}

bool PollBackoff::give_way(abi::PollWait& wait, std::uint32_t updates) {
  const Duration now = monotonic_time();
  is_sleeping_ = is_sleeping_ && now < sleeps_until_;
  if (!is_sleeping_) return yield(now);
  if (!std::exchange(is_in_wait_, true) && yielding_waits_ > 0) --yielding_waits_;
  bool has_left_core = true;
  if (yielding_waits_ > 0) {
    has_left_core = yields_.give_way() > Duration::zero();
  } else {
    constexpr Duration kLongestSleep = std::chrono::microseconds{500};
    const ErrnoGuard errno_guard;
    os::futex_wait(wait.word(), wait.prepare_to_sleep(updates), kLongestSleep);
  }
  is_in_wait_ = wait.updates() == updates;
  return has_left_core;
}

// Open MPI yields after each round of empty polls, when it has more ranks than cores. That yield is meant as
// a wait for a completion, which the next round will provide.
void PollBackoff::yield_for_program() {
  if (!std::exchange(is_idle_, false)) return yield_core();
  if (const Duration now = monotonic_time(); !is_sleeping_ || now >= sleeps_until_) {
    yield_core();
    note_yield(now, monotonic_time() - now);
  }
}

bool PollBackoff::yield(Duration now) {
  constexpr Duration kHold = std::chrono::microseconds{5};
  if (hold_.goes_on(now)) return false;
  const Duration taken = yields_.give_way();
  if (taken == Duration::zero()) return false;
  note_yield(now, taken);
  if (yields_.shares_core()) hold_.begin(now + taken, kHold);
  return true;
}

void PollBackoff::note_yield(Duration start, Duration taken) {
  // A rare slow yield costs less than sleeping in place of all the quick ones.
  constexpr unsigned kQuickYieldsThatPay = 32;
  const Duration pause = os::pause_after_yield(taken);
  const bool is_slow = pause > Duration::zero();
  is_sleeping_ = is_slow && quick_yields_to_go_ > 0;
  sleeps_until_ = start + taken + pause;
  quick_yields_to_go_ =
      is_slow ? kQuickYieldsThatPay : quick_yields_to_go_ - std::min(quick_yields_to_go_, 1U);
}

}  // namespace rocemu::client::verbs

extern "C" int sched_yield() noexcept {
  rocemu::client::verbs::PollBackoff::of_this_thread().yield_for_program();
  return 0;
}
