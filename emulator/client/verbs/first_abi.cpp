// The verbs as version IBVERBS_1.0 has them, for dlvsym() on the handle that stands for libibverbs.
//
// That version's structures differ from today's. The stock libibverbs has the functions that translate them,
// and those call the current verbs, which are ours. So each is passed on to it.
#include <cstdint>

#include "emulator/client/common/stock_libraries.hpp"

namespace {

/// None of these verbs takes more than five arguments, and each argument and result fits a register.
using Register = std::uintptr_t;
using FirstAbiVerb = Register(Register, Register, Register, Register, Register);

FirstAbiVerb* find_first_abi_verb(const char* name) {
  return reinterpret_cast<FirstAbiVerb*>(
      rocemu::client::find_stock_function("libibverbs.so.1", name, "IBVERBS_1.0"));
}

}  // namespace

#define ROCEMU_PASS_ON(name)                                                                            \
  extern "C" Register rocemu_first_##name(Register a, Register b, Register c, Register d, Register e) { \
    static FirstAbiVerb* const stock = find_first_abi_verb(#name);                                      \
    return stock(a, b, c, d, e);                                                                        \
  }                                                                                                     \
  asm(".symver rocemu_first_" #name ", " #name "@IBVERBS_1.0")

ROCEMU_PASS_ON(ibv_ack_async_event);
ROCEMU_PASS_ON(ibv_ack_cq_events);
ROCEMU_PASS_ON(ibv_alloc_pd);
ROCEMU_PASS_ON(ibv_attach_mcast);
ROCEMU_PASS_ON(ibv_close_device);
ROCEMU_PASS_ON(ibv_copy_path_rec_from_kern);
ROCEMU_PASS_ON(ibv_copy_path_rec_to_kern);
ROCEMU_PASS_ON(ibv_copy_qp_attr_from_kern);
ROCEMU_PASS_ON(ibv_create_ah);
ROCEMU_PASS_ON(ibv_create_cq);
ROCEMU_PASS_ON(ibv_create_qp);
ROCEMU_PASS_ON(ibv_create_srq);
ROCEMU_PASS_ON(ibv_dealloc_pd);
ROCEMU_PASS_ON(ibv_dereg_mr);
ROCEMU_PASS_ON(ibv_destroy_ah);
ROCEMU_PASS_ON(ibv_destroy_cq);
ROCEMU_PASS_ON(ibv_destroy_qp);
ROCEMU_PASS_ON(ibv_destroy_srq);
ROCEMU_PASS_ON(ibv_detach_mcast);
ROCEMU_PASS_ON(ibv_free_device_list);
ROCEMU_PASS_ON(ibv_get_async_event);
ROCEMU_PASS_ON(ibv_get_cq_event);
ROCEMU_PASS_ON(ibv_get_device_guid);
ROCEMU_PASS_ON(ibv_get_device_list);
ROCEMU_PASS_ON(ibv_get_device_name);
ROCEMU_PASS_ON(ibv_modify_qp);
ROCEMU_PASS_ON(ibv_modify_srq);
ROCEMU_PASS_ON(ibv_open_device);
ROCEMU_PASS_ON(ibv_query_device);
ROCEMU_PASS_ON(ibv_query_gid);
ROCEMU_PASS_ON(ibv_query_pkey);
ROCEMU_PASS_ON(ibv_query_port);
ROCEMU_PASS_ON(ibv_query_qp);
ROCEMU_PASS_ON(ibv_query_srq);
ROCEMU_PASS_ON(ibv_reg_mr);
ROCEMU_PASS_ON(ibv_resize_cq);
