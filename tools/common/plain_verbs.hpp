// Conveniences for programs on plain libibverbs. Nothing here knows rocemu, so they run on hardware too.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <system_error>
#include <vector>

namespace rocemu::clients {

struct VerbsDeleter {
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
  void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
  void operator()(ibv_mw* mw) const { ibv_dealloc_mw(mw); }
  void operator()(ibv_dm* memory) const { ibv_free_dm(memory); }
  void operator()(ibv_td* td) const { ibv_dealloc_td(td); }
  void operator()(ibv_xrcd* xrcd) const { ibv_close_xrcd(xrcd); }
  void operator()(ibv_flow* flow) const { ibv_destroy_flow(flow); }
  void operator()(ibv_counters* counters) const { ibv_destroy_counters(counters); }
  void operator()(ibv_wq* wq) const { ibv_destroy_wq(wq); }
  void operator()(ibv_rwq_ind_table* table) const { ibv_destroy_rwq_ind_table(table); }
  void operator()(ibv_cq_ex* cq) const { ibv_destroy_cq(ibv_cq_ex_to_cq(cq)); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, VerbsDeleter>;

/// Takes what a verb has returned, and throws if that is null.
template <typename Object>
Owned<Object> own(Object* object, const char* verb) {
  if (object == nullptr) throw std::system_error{errno, std::generic_category(), verb};
  return Owned<Object>{object};
}

/// Throws if a verb has returned an errno.
inline void check(int error, const char* verb) {
  if (error != 0) throw std::system_error{error, std::generic_category(), verb};
}

inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned kAllAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess;
inline constexpr std::uint8_t kPort = 1;
inline constexpr std::uint32_t kGrhSize = sizeof(ibv_grh);

/// The attributes of a connected QP. Both ends of a connection should use the same values.
struct LinkSettings {
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint8_t gid_index = 0;
  std::uint32_t first_psn = 0;
  std::uint32_t qkey = 0x1111'1111;
  unsigned access = kRemoteAccess;
  std::uint8_t timeout = 14;
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry = 7;
  std::uint8_t min_rnr_timer = 1;
  std::uint8_t reads_and_atomics = 16;
  std::uint8_t port = kPort;
  std::uint16_t pkey_index = 0;
};

/// What a peer must know to reach a QP.
struct QpAddress {
  ibv_gid gid{};
  std::uint32_t qpn = 0;
};

/// The device at `index`, or the last one if there are fewer.
Owned<ibv_context> open_device(std::size_t index);
ibv_port_attr query_port(ibv_context* context, std::uint8_t number = kPort);
QpAddress address_of(const ibv_qp* qp, const LinkSettings& settings);
ibv_ah_attr path_to(const ibv_gid& gid, const LinkSettings& settings);

/// What `ibv_modify_qp` needs to take a QP of some type to INIT, RTR or RTS from the state before.
struct Transition {
  ibv_qp_attr attributes{};
  int mask = 0;
};
Transition transition_to(ibv_qp_state state, ibv_qp_type type, const QpAddress& peer,
                         const LinkSettings& settings);
/// From RESET to RTS. A UD QP has no peer.
void connect(ibv_qp* qp, const QpAddress& peer, const LinkSettings& settings);

Owned<ibv_mr> register_memory(ibv_pd* pd, std::span<std::byte> memory, unsigned access = kAllAccess);

/// Polls until `count` completions have come, whatever their status. Throws if none comes for long.
std::vector<ibv_wc> await_completions(ibv_cq* cq, std::size_t count);

/// Bytes that depend on both their position and the seed, so that misplaced or stale data shows.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed);
bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed);

}  // namespace rocemu::clients
