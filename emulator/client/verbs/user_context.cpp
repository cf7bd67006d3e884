#include "emulator/client/verbs/user_context.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <ctime>
#include <thread>
#include <tuple>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/client/common/signal_proof_mutex.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/poll_backoff.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::verbs {
namespace {

/// Counts in steps of 50 ms, from a clock that costs no system call.
std::int64_t current_tick() {
  timespec now{};
  std::ignore = clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 20) + (now.tv_nsec / 50'000'000);
}

os::UniqueFd open_own_memory() {
  // Unlike /proc/self, this still works once the main thread has exited.
  const auto open_memory = [] { return os::UniqueFd{open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)}; };
  os::UniqueFd memory = open_memory();
  // A process that has changed its user is not dumpable, and its files in /proc then belong to root.
  if (!memory && errno == EACCES && prctl(PR_GET_DUMPABLE) != 1 && prctl(PR_SET_DUMPABLE, 1) == 0) {
    memory = open_memory();
    prctl(PR_SET_DUMPABLE, 0);
  }
  if (memory) return memory;
  if (errno == ENOENT)
    throw abi::ErrnoError{ENOENT, "the daemon needs /proc/self/mem, and this process has no /proc: mount it"};
  os::throw_errno("cannot open /proc/self/mem");
}

}  // namespace

UserContext::UserContext(const VerbsDevice& device)
    : device_{device}, control_{device.socket, SignalProofMutex::admit_unhandled_signals} {
  std::array<os::UniqueFd, 3> descriptors;
  device_info_ = control_.call(
      abi::OpenDevice{.guid = device.guid,
                      .identity_page = identity_page_.address(),
                      .run = run_settings().id,
                      .has_exact_sizes = run_settings().checks(abi::Check::kExactSizes) ? 1U : 0U},
      std::array{open_own_memory().get()}, descriptors);
  auto& [doorbell_memory, wake_up, async_events] = descriptors;
  doorbell_ = std::make_unique<os::Mapping>(os::UniqueFd{std::move(doorbell_memory)});
  wake_up_ = os::GuardedFd{std::move(wake_up), os::GuardedFd::Kind::kEventFd};
  async_events_ = os::GuardedFd{std::move(async_events)};
  keep_spare_descriptor();
}

void UserContext::keep_spare_descriptor() {
  spare_ = os::GuardedFd{os::UniqueFd{fcntl(async_events_.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1)}};
}

// The daemon gives up on a neighbour after three seconds, and remembers the failure only for a while. This
// thread may not run in that time, so it has a limit of its own.
std::chrono::microseconds UserContext::pause_for_neighbour(std::chrono::microseconds waited,
                                                           const abi::ErrnoError& failure) {
  using namespace std::chrono_literals;
  if (waited > 5s) throw abi::ErrnoError{ETIMEDOUT, failure.what()};
  const auto pause = std::clamp<std::chrono::microseconds>(waited, 100us, 10ms);
  std::this_thread::sleep_for(pause);
  return pause;
}

void UserContext::check_owns(const UserContext& ucontext, const std::string& field) const {
  if (ucontext.is_inherited()) throw abi::ErrnoError{EIO, field + ": " + kInheritedReason};
  if (&ucontext == this) return;
  const std::string theirs = ucontext.device_.name;
  if (&ucontext.device_ != &device_)
    throw abi::ErrnoError{EINVAL, field + " is of another device: " + theirs + ", and not " + device_.name};
  throw abi::ErrnoError{EINVAL, field + " is of another context, from a second ibv_open_device of " + theirs +
                                    ". With rdma_cm, create everything on id->verbs"};
}

os::Mapping UserContext::map_arena(std::uint64_t index) {
  std::array<os::UniqueFd, 1> file;
  call(abi::GetArena{.arena = index}, file);
  return os::Mapping{file.front()};
}

std::byte* UserContext::ring_memory(abi::RingLocation location) {
  const std::scoped_lock lock{arenas_mutex_};
  if (!arenas_.contains(location.arena)) {
    try {
      arenas_.emplace(location.arena, map_arena(location.arena));
    } catch (const abi::ErrnoError& failure) {
      if (failure.error() != EMFILE) throw;
      spare_.reset();
      arenas_.emplace(location.arena, map_arena(location.arena));
      keep_spare_descriptor();
    }
  }
  return arenas_.at(location.arena).data() + location.offset;
}

void UserContext::add(VerbsCq& cq) {
  const std::scoped_lock lock{cqs_mutex_};
  cqs_.insert(&cq);
}

void UserContext::remove(VerbsCq& cq) {
  const std::scoped_lock lock{cqs_mutex_};
  cqs_.erase(&cq);
}

std::uint32_t UserContext::count_unpolled(const void* queue) {
  const std::scoped_lock lock{cqs_mutex_};
  std::uint32_t count = 0;
  for (VerbsCq* cq : cqs_) count += cq->count_unpolled(queue);
  return count;
}

void UserContext::ring_doorbell(std::uint32_t qpn) {
  PollBackoff::of_this_thread().note_send();
  if (doorbell().ring(qpn)) wake_engine();
}

// Posting and polling are no cancellation points, so both make their rare system calls directly.
void UserContext::wake_engine() {
  if (const int descriptor = wake_up_.get(); descriptor >= 0) {
    const std::uint64_t one = 1;
    syscall(SYS_write, descriptor, &one, sizeof one);
  } else {
    await_doorbell();
  }
}

// Any control request wakes the engine, and is served after the doorbell. If the request fails, the context
// is lost and its work is flushed.
void UserContext::await_doorbell() {
  client::errno_from("ibv_post_send", [&] { call(abi::QueryPort{}); });
}

abi::WatchMr::Reply UserContext::watch_mr(const abi::WatchMr& request) try {
  return call(request);
} catch (const std::exception&) {
  return {};
}

// A dying daemon's sockets close one by one, and flushed work must not show before the fatal event can.
void UserContext::mark_lost() {
  if (is_lost()) return;
  if (const int events = async_events_.get(); events >= 0) shutdown(events, SHUT_RD);
  if (lost_.exchange(true) || control_.is_intact()) return;
  // Nothing else would explain the flushes to the user. But the program may have reused descriptor 2 for a
  // data file, which a warning would corrupt.
  const bool is_same_stream = os::FileIdentity::of(STDERR_FILENO) == standard_error_;
  const NoCancellation no_cancellation;
  os::log(is_same_stream ? os::LogLevel::kWarn : os::LogLevel::kInfo,
          std::string{device_.name} + " must be opened again: " + cause_of_loss().what());
}

abi::ErrnoError UserContext::cause_of_loss() const {
  if (control_.is_intact()) return os::DaemonGone{};
  return os::SocketClosed{control_.socket().get()};
}

void UserContext::check_daemon() {
  const std::int64_t tick = current_tick();
  if (last_check_tick_.load(std::memory_order_relaxed) == tick) return;
  last_check_tick_.store(tick, std::memory_order_relaxed);
  pollfd connection{.fd = control_.socket().get(), .events = POLLRDHUP};
  timespec no_wait{};
  if (!control_.is_intact() || syscall(SYS_ppoll, &connection, 1, &no_wait, nullptr, 0) > 0) mark_lost();
}

void UserContext::disown() {
  inherited_ = true;
  control_.disconnect();
  wake_up_.reset();
  spare_.reset();
}

void UserContext::take_over_async_descriptor(UserContext& inherited) {
  const int old = inherited.async_events_.get();
  if (old < 0) return;
  fcntl(async_events_.get(), F_SETFL, fcntl(old, F_GETFL));
  os::checked(dup3(async_events_.get(), old, O_CLOEXEC), "cannot replace async_fd");
  async_events_ = os::GuardedFd{os::UniqueFd{inherited.async_events_.release()}};
}

}  // namespace rocemu::client::verbs
