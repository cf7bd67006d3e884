#include "emulator/client/verbs/context_ops.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <span>

namespace rocemu::client::verbs {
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
  operations.alloc_mw = alloc_mw;
  operations.bind_mw = bind_mw;
  operations.dealloc_mw = dealloc_mw;
  context.alloc_td = alloc_td;
  context.dealloc_td = dealloc_td;
  context.alloc_parent_domain = alloc_parent_domain;
  context.open_xrcd = open_xrcd;
  context.close_xrcd = close_xrcd;
  context.alloc_null_mr = alloc_null_mr;
  context.advise_mr = advise_mr;
  context.alloc_dm = alloc_dm;
  context.free_dm = free_dm;
  context.reg_dm_mr = reg_dm_mr;
  context.create_cq_ex = create_cq_ex;
  context.modify_cq = modify_cq;
  context.query_rt_values = query_rt_values;
  context.create_srq_ex = create_srq_ex;
  context.get_srq_num = get_srq_num;
  context.create_qp_ex = create_qp_ex;
  context.open_qp = open_qp;
  context.modify_qp_rate_limit = modify_qp_rate_limit;
  context.create_wq = create_wq;
  context.modify_wq = modify_wq;
  context.destroy_wq = destroy_wq;
  context.create_rwq_ind_table = create_rwq_ind_table;
  context.destroy_rwq_ind_table = destroy_rwq_ind_table;
  context.ibv_create_flow = create_flow;
  context.ibv_destroy_flow = destroy_flow;
  context.create_counters = create_counters;
  context.destroy_counters = destroy_counters;
  context.attach_counters_point_flow = attach_counters_point_flow;
  context.read_counters = read_counters;
  context.query_port = query_port;
  context.query_device_ex = query_device_ex;
  context.priv = borrow_unsupported_operations();
}

}  // namespace rocemu::client::verbs
