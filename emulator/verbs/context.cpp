#include "emulator/verbs/context.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>

#include <ctime>
#include <tuple>

#include "emulator/verbs/operations.hpp"
#include "emulator/verbs/process.hpp"

namespace rocemu::verbs {
namespace {

/// Counts in steps of 50 ms, from a clock that costs no system call.
std::int64_t current_tick() {
  timespec now{};
  std::ignore = clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 20) + (now.tv_nsec / 50'000'000);
}

}  // namespace

Context::Context(ibv_device* device)
    : verbs_context{},
      control_{Device::of(device).socket},
      descriptors_{open(Device::of(device).guid)},
      doorbell_{descriptors_[kDoorbellMemory]} {
  descriptors_[kDoorbellMemory].reset();
  context.device = device;
  context.cmd_fd = -1;
  context.async_fd = descriptors_[kAsyncEvents].get();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  sz = sizeof(verbs_context);
  install_operations(*this);
}

Context::Descriptors Context::open(std::uint64_t guid) {
  // Unlike /proc/self, this still works once the main thread has exited.
  const os::UniqueFd memory{::open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)};
  if (!memory) os::throw_errno("cannot open /proc/self/mem (open the device before changing user)");
  Descriptors descriptors;
  control_.call(abi::OpenDevice{.guid = guid, .canary = canary_.address()}, std::array{memory.get()},
                descriptors);
  return descriptors;
}

void Context::destroy(abi::ObjectKind kind, std::uint32_t handle) {
  try {
    call(abi::Destroy{.kind = kind, .object = abi::Handle{handle}});
  } catch (const os::DaemonGone&) {
    return;
  }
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

// Posting and polling are no cancellation points, so both make their rare system calls directly.
void Context::ring_doorbell(std::uint32_t qpn) {
  if (!reinterpret_cast<abi::Doorbell*>(doorbell_.data())->ring(qpn)) return;
  const std::uint64_t one = 1;
  syscall(SYS_write, descriptors_[kWakeUp].get(), &one, sizeof one);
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

}  // namespace rocemu::verbs

using namespace rocemu::verbs;

ibv_context* ibv_open_device(ibv_device* device) {
  Context* opened = object_from(__func__, [&] {
    // Locked throughout, so that no fork copies a connection that the child does not know to close.
    Process& process = Process::get();
    const std::scoped_lock lock{process.mutex};
    auto context = std::make_unique<Context>(device);
    process.contexts.insert(context.get());
    return context;
  });
  return opened != nullptr ? &opened->context : nullptr;
}

int ibv_close_device(ibv_context* context) {
  Context& open = Context::of(context);
  if (open.is_inherited()) return 0;
  open.open_channels()->clear();
  // The answer promises that no region is touched again. With no daemon, that holds anyway.
  if (!open.is_lost()) status_of(__func__, [&] { open.call(rocemu::abi::CloseDevice{}); });
  return sign_of(__func__, [&] {
    Process& process = Process::get();
    const std::scoped_lock lock{process.mutex};
    process.contexts.erase(&open);
    delete &open;
  });
}
