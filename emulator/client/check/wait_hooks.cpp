// Hooks that tell the checker when an event loop goes to sleep, so that its held WQEs leave at once.
#include <poll.h>
#include <sys/epoll.h>

#include <csignal>

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/hook.hpp"

namespace rocemu::client::check {
namespace {

/// A loop that has other work does not sleep, and that work may still make a mistake. So `wait` is first
/// called with a timeout of zero.
template <typename Wait, typename Timeout>
int wait_for_descriptors(bool may_sleep, Timeout zero, Timeout timeout, Wait wait) {
  Checker* checker = Checker::get();
  if (checker == nullptr || !may_sleep || !Checker::may_hold_posts_of_this_thread()) return wait(timeout);
  if (const int ready = wait(zero); ready != 0) return ready;
  checker->note_wait(/*blocks=*/true);
  return wait(timeout);
}

}  // namespace

ROCEMU_HOOK(int, poll, (pollfd * descriptors, nfds_t count, int timeout)) {
  return wait_for_descriptors(timeout != 0, 0, timeout,
                              [&](int limit) { return ROCEMU_NEXT(poll)(descriptors, count, limit); });
}

ROCEMU_HOOK(int, ppoll, (pollfd * descriptors, nfds_t count, const timespec* timeout, const sigset_t* mask)) {
  static constexpr timespec kZero{};
  return wait_for_descriptors(
      timeout == nullptr || timeout->tv_sec != 0 || timeout->tv_nsec != 0, &kZero, timeout,
      [&](const timespec* limit) { return ROCEMU_NEXT(ppoll)(descriptors, count, limit, mask); });
}

ROCEMU_HOOK(int, epoll_wait, (int set, epoll_event* events, int most, int timeout)) {
  return wait_for_descriptors(timeout != 0, 0, timeout,
                              [&](int limit) { return ROCEMU_NEXT(epoll_wait)(set, events, most, limit); });
}

ROCEMU_HOOK(int, epoll_pwait, (int set, epoll_event* events, int most, int timeout, const sigset_t* mask)) {
  return wait_for_descriptors(timeout != 0, 0, timeout, [&](int limit) {
    return ROCEMU_NEXT(epoll_pwait)(set, events, most, limit, mask);
  });
}

}  // namespace rocemu::client::check
