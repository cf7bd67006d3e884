#include "emulator/verbs/operations.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <span>

namespace rocemu::verbs {
namespace {

/// A verb that is newer than this library falls through to the real libibverbs, which follows `priv`.
/// A context that the real library has just made has one whose every operation is "not supported".
verbs_ex_private* borrow_unsupported_operations() {
  using Allocate =
      void* (*)(void* device, int command_fd, std::size_t size, void* offset, std::uint32_t driver);
  const auto allocate = reinterpret_cast<Allocate>(dlsym(RTLD_NEXT, "_verbs_init_and_alloc_context"));
  if (allocate == nullptr) {
    dlerror();  // The program may check for errors of its own later.
    return nullptr;
  }

  // Both structures grow from release to release, so they get ample room, and the public part of the
  // context is found by the device pointer that it starts with.
  constexpr std::size_t kWords = 512;
  static std::array<void*, kWords> device{};
  static auto* const scratch = static_cast<void**>(allocate(&device, -1, kWords * sizeof(void*), nullptr, 0));
  if (scratch == nullptr) return nullptr;
  const std::span<void*> words{scratch, kWords};
  const auto found = std::ranges::find(words, &device);
  const verbs_context* borrowed =
      found != words.end() ? verbs_get_ctx(reinterpret_cast<ibv_context*>(&*found)) : nullptr;
  return borrowed != nullptr ? borrowed->priv : nullptr;
}

}  // namespace

void install_operations(verbs_context& context) {
  ibv_context_ops& operations = context.context.ops;
  operations.post_send = post_send;
  operations.post_recv = post_recv;
  operations.post_srq_recv = post_srq_recv;
  operations.poll_cq = poll_cq;
  operations.req_notify_cq = req_notify_cq;
  context.query_port = query_port;
  context.query_device_ex = query_device_ex;
  context.priv = borrow_unsupported_operations();
}

}  // namespace rocemu::verbs
