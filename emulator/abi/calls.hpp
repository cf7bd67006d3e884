// The verbs and rdma_cm calls that a fault rule can fail, and how the library learns that one should.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <optional>
#include <string_view>

#include "emulator/abi/control.hpp"

namespace rocemu::abi {

struct FallibleCall {
  std::string_view name;
  /// The errno for a rule that names none. It is one that Linux gives for this call.
  int error = 0;
};

/// No call fails with EAGAIN, EINTR or ENOENT by default, since programs take those for "nothing yet".
inline constexpr auto kFallibleCalls = std::to_array<FallibleCall>({
    {"ibv_advise_mr", ENOMEM},
    {"ibv_alloc_buf", ENOMEM},
    {"ibv_alloc_dm", ENOMEM},
    {"ibv_alloc_mw", ENOMEM},
    {"ibv_alloc_null_mr", ENOMEM},
    {"ibv_alloc_parent_domain", ENOMEM},
    {"ibv_alloc_pd", ENOMEM},
    {"ibv_alloc_td", ENOMEM},
    {"ibv_attach_counters_point_flow", ENOMEM},
    {"ibv_attach_mcast", ENOMEM},
    {"ibv_bind_mw", ENOMEM},
    {"ibv_close_device", EIO},
    {"ibv_close_xrcd", EBUSY},
    {"ibv_create_ah", ENOMEM},
    {"ibv_create_ah_from_wc", ENOMEM},
    {"ibv_create_comp_channel", EMFILE},
    {"ibv_create_counters", ENOMEM},
    {"ibv_create_cq", ENOMEM},
    {"ibv_create_cq_ex", ENOMEM},
    {"ibv_create_flow", ENOMEM},
    {"ibv_create_qp", ENOMEM},
    {"ibv_create_qp_ex", ENOMEM},
    {"ibv_create_rwq_ind_table", ENOMEM},
    {"ibv_create_srq", ENOMEM},
    {"ibv_create_srq_ex", ENOMEM},
    {"ibv_create_wq", ENOMEM},
    {"ibv_dealloc_mw", EBUSY},
    {"ibv_dealloc_pd", EBUSY},
    {"ibv_dealloc_td", EBUSY},
    {"ibv_dereg_mr", EBUSY},
    {"ibv_destroy_ah", EBUSY},
    {"ibv_destroy_comp_channel", EBUSY},
    {"ibv_destroy_counters", EBUSY},
    {"ibv_destroy_cq", EBUSY},
    {"ibv_destroy_flow", EINVAL},
    {"ibv_destroy_qp", EBUSY},
    {"ibv_destroy_rwq_ind_table", EBUSY},
    {"ibv_destroy_srq", EBUSY},
    {"ibv_destroy_wq", EBUSY},
    {"ibv_detach_mcast", EINVAL},
    {"ibv_fork_init", ENOMEM},
    {"ibv_free_dm", EBUSY},
    {"ibv_get_async_event", EIO},
    {"ibv_get_cq_event", EIO},
    {"ibv_get_device_list", ENOMEM},
    {"ibv_get_pkey_index", EIO},
    {"ibv_get_srq_num", EINVAL},
    {"ibv_init_ah_from_wc", EINVAL},
    {"ibv_memcpy_from_dm", EFAULT},
    {"ibv_memcpy_to_dm", EFAULT},
    {"ibv_modify_cq", EINVAL},
    {"ibv_modify_qp", EINVAL},
    {"ibv_modify_qp_rate_limit", EINVAL},
    {"ibv_modify_srq", EINVAL},
    {"ibv_modify_wq", EINVAL},
    {"ibv_next_poll", EIO},
    {"ibv_open_device", ENOMEM},
    {"ibv_open_qp", ENOMEM},
    {"ibv_open_xrcd", ENOMEM},
    {"ibv_poll_cq", EIO},
    {"ibv_post_recv", ENOMEM},
    {"ibv_post_send", ENOMEM},
    {"ibv_post_srq_recv", ENOMEM},
    {"ibv_post_wq_recv", ENOMEM},
    {"ibv_query_device", EIO},
    {"ibv_query_device_ex", EIO},
    {"ibv_query_gid", EIO},
    {"ibv_query_gid_ex", EIO},
    {"ibv_query_gid_table", EIO},
    {"ibv_query_pkey", EIO},
    {"ibv_query_port", EIO},
    {"ibv_query_qp", EIO},
    {"ibv_query_rt_values_ex", EIO},
    {"ibv_query_srq", EIO},
    {"ibv_read_counters", EIO},
    {"ibv_reg_dm_mr", ENOMEM},
    {"ibv_reg_dmabuf_mr", ENOMEM},
    {"ibv_reg_mr", ENOMEM},
    {"ibv_req_notify_cq", EIO},
    {"ibv_rereg_mr", ENOMEM},
    {"ibv_resize_cq", ENOMEM},
    {"ibv_start_poll", EIO},
    {"ibv_wr_complete", ENOMEM},
    {"rdma_accept", ENOMEM},
    {"rdma_bind_addr", EADDRINUSE},
    {"rdma_connect", ENOMEM},
    {"rdma_create_ep", ENOMEM},
    {"rdma_create_event_channel", EMFILE},
    {"rdma_create_id", ENOMEM},
    {"rdma_create_qp", ENOMEM},
    {"rdma_create_qp_ex", ENOMEM},
    {"rdma_create_srq", ENOMEM},
    {"rdma_create_srq_ex", ENOMEM},
    {"rdma_destroy_id", EINVAL},
    {"rdma_disconnect", EINVAL},
    {"rdma_establish", EINVAL},
    {"rdma_get_cm_event", ENOMEM},
    {"rdma_get_devices", ENOMEM},
    {"rdma_get_remote_ece", EINVAL},
    {"rdma_get_request", ENOMEM},
    {"rdma_getaddrinfo", ENOMEM},
    {"rdma_init_qp_attr", EINVAL},
    {"rdma_join_multicast", ENOMEM},
    {"rdma_join_multicast_ex", ENOMEM},
    {"rdma_leave_multicast", EADDRNOTAVAIL},
    {"rdma_listen", EADDRINUSE},
    {"rdma_migrate_id", EINVAL},
    {"rdma_notify", EINVAL},
    {"rdma_reject", EINVAL},
    {"rdma_reject_ece", EINVAL},
    {"rdma_resolve_addr", ENODEV},
    {"rdma_resolve_route", ENOMEM},
    {"rdma_set_local_ece", EINVAL},
    {"rdma_set_option", EINVAL},
});

/// A position in `kFallibleCalls`.
enum class CallIndex : std::uint64_t {};

constexpr std::optional<CallIndex> find_call(std::string_view name) {
  const auto* found = std::ranges::find(kFallibleCalls, name, &FallibleCall::name);
  if (found == kFallibleCalls.end()) return std::nullopt;
  return static_cast<CallIndex>(found - kFallibleCalls.begin());
}

/// The calls that some rule may still fail. Every client maps this read-only, so that any other call costs it
/// one load and no request.
struct RuledCalls {
  std::atomic<bool>& of(CallIndex call) { return each.at(static_cast<std::size_t>(call)); }
  bool has(CallIndex call) const { return each.at(static_cast<std::size_t>(call)).load(); }

  std::atomic<bool> any;
  std::array<std::atomic<bool>, kFallibleCalls.size()> each{};
};

/// The reply carries a descriptor of the daemon's `RuledCalls`.
struct OpenRuledCalls : Done {
  static constexpr RequestType kType = RequestType::kOpenRuledCalls;
  using Reply = Done;
};

/// Asks whether a rule fails this call. The daemon counts the calls of all its clients together.
struct JudgeCall {
  static constexpr RequestType kType = RequestType::kJudgeCall;
  CallIndex call{};
  /// Identifies the call stack, with the same value on every run of the same programs.
  std::uint64_t site = 0;
  /// Zero for a call that concerns no device.
  std::uint64_t guid = 0;
  struct Reply {
    /// Zero lets the call go ahead.
    std::int32_t error = 0;
    std::uint32_t rule = 0;
  };
};

}  // namespace rocemu::abi
