#include "emulator/verbs/context.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>

#include <ctime>
#include <thread>
#include <tuple>

#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

/// Counts in steps of 50 ms, from a clock that costs no system call.
std::int64_t current_tick() {
  timespec now{};
  std::ignore = clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 20) + (now.tv_nsec / 50'000'000);
}

}  // namespace

Context::Context(const Device& device)
    : control_{device.socket, SignalProofMutex::admit_unhandled_signals},
      descriptors_{open(device.guid)},
      doorbell_{descriptors_[kDoorbellMemory]} {
  descriptors_[kDoorbellMemory].reset();
}

Context::Descriptors Context::open(std::uint64_t guid) {
  // Unlike /proc/self, this still works once the main thread has exited.
  const os::UniqueFd memory{::open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)};
  if (!memory) os::throw_errno("cannot open /proc/self/mem (open the device before changing user)");
  Descriptors descriptors;
  facts_ = control_.call(abi::OpenDevice{.guid = guid, .canary = canary_.address()}, std::array{memory.get()},
                         descriptors);
  return descriptors;
}

// The daemon gives up after three seconds, but this thread may not get to run while it remembers that.
std::chrono::microseconds Context::pause_for_neighbour(std::chrono::microseconds waited,
                                                       const abi::Refusal& refusal) {
  using namespace std::chrono_literals;
  if (waited > 5s) throw abi::Refusal{ETIMEDOUT, refusal.what()};
  const auto pause = std::clamp<std::chrono::microseconds>(waited, 100us, 10ms);
  std::this_thread::sleep_for(pause);
  return pause;
}

void Context::check_owns(const Context& home, const std::string& field) const {
  if (home.is_inherited()) throw abi::Refusal{EIO, field + ": " + kInheritedReason};
  if (&home != this) throw abi::Refusal{EINVAL, field + " is of another context"};
}

std::byte* Context::ring_memory(abi::RingLocation location) {
  const std::scoped_lock lock{arenas_mutex_};
  auto arena = arenas_.find(location.arena);
  if (arena == arenas_.end()) {
    std::array<os::UniqueFd, 1> file;
    call(abi::GetArena{.arena = location.arena}, file);
    arena = arenas_.emplace(location.arena, file.front()).first;
  }
  return arena->second.data() + location.offset;
}

void Context::note_region_change() {
  ++region_changes_;
  if (reinterpret_cast<const abi::Doorbell*>(doorbell_.data())->has_carried_payloads.load() == 0) return;
  const std::scoped_lock lock{cqs_mutex_};
  for (Cq* cq : cqs_) cq->place_carried();
}

void Context::add(Cq& cq) {
  const std::scoped_lock lock{cqs_mutex_};
  cqs_.insert(&cq);
}

void Context::remove(Cq& cq) {
  const std::scoped_lock lock{cqs_mutex_};
  cqs_.erase(&cq);
}

// Posting and polling are no cancellation points, so both make their rare system calls directly.
void Context::ring_doorbell(std::uint32_t qpn) {
  if (!reinterpret_cast<abi::Doorbell*>(doorbell_.data())->ring(qpn)) return;
  const std::uint64_t one = 1;
  syscall(SYS_write, descriptors_[kWakeUp].get(), &one, sizeof one);
}

// A dying daemon's sockets close one by one, and flushed work must not show before the fatal event can.
void Context::mark_lost() {
  if (!is_lost()) shutdown(async_descriptor(), SHUT_RD);
  lost_.store(true, std::memory_order_release);
}

void Context::check_daemon() {
  const std::int64_t tick = current_tick();
  if (last_check_tick_.load(std::memory_order_relaxed) == tick) return;
  last_check_tick_.store(tick, std::memory_order_relaxed);
  pollfd connection{.fd = control_.socket().get(), .events = POLLRDHUP};
  timespec no_wait{};
  if (syscall(SYS_ppoll, &connection, 1, &no_wait, nullptr, 0) > 0) mark_lost();
}

void Context::disown() {
  inherited_ = true;
  control_.disconnect();
  descriptors_[kWakeUp].reset();
}

void Context::take_over_async_descriptor(Context& inherited) {
  os::UniqueFd& old = inherited.descriptors_[kAsyncEvents];
  // A child that has closed its descriptors may have reused the number.
  if (os::socket_inode(old.get()) != inherited.async_inode_) return;
  fcntl(async_descriptor(), F_SETFL, fcntl(old.get(), F_GETFL));
  os::checked(dup3(async_descriptor(), old.get(), O_CLOEXEC), "cannot replace async_fd");
  descriptors_[kAsyncEvents] = std::move(old);
}

}  // namespace rocemu::verbs
