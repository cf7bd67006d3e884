#include "emulator/os/yield_backoff.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <tuple>

namespace rocemu::os {
namespace {

using std::chrono::steady_clock;

YieldBackoff::Duration cost_of_system_call() {
  static const YieldBackoff::Duration cost = [] {
    YieldBackoff::Duration least = YieldBackoff::Duration::max();
    for (int tries = 0; tries < 8; ++tries) {
      const steady_clock::time_point start = steady_clock::now();
      std::ignore = getppid();
      least = std::min(least, steady_clock::now() - start);
    }
    return least;
  }();
  return cost;
}

}  // namespace

YieldBackoff::Duration YieldBackoff::give_way() {
  const steady_clock::time_point start = steady_clock::now();
  if (start < next_yield_) return {};
  sched_yield();
  const Duration taken = steady_clock::now() - start;
  quick_yields_ = taken < 5 * cost_of_system_call() ? std::min(quick_yields_ + 1, kQuickYieldsWhenAlone) : 0;
  next_yield_ = shares_core() ? start : start + (20 * taken);
  return taken;
}

YieldBackoff::Duration pause_after_yield(YieldBackoff::Duration taken) {
  using namespace std::chrono_literals;
  return taken > 700us ? std::min<YieldBackoff::Duration>(30 * taken, 200ms) : 0ns;
}

void set_short_time_slice(bool is_short) {
  // The kernel's `sched_attr`, which the C library does not declare.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime = is_short ? 100'000 : 0;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace rocemu::os
