#include "tools/common/plain_verbs.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <stdexcept>

namespace rocemu::clients {
namespace {

constexpr std::chrono::seconds kWaitLimit{30};

std::uint64_t pattern_word(std::uint64_t seed, std::size_t offset) {
  const std::uint64_t mixed = ((seed * 0x9E37'79B9'7F4A'7C15U) + offset + 1) * 0xBF58'476D'1CE4'E5B9U;
  return mixed ^ (mixed >> 29U);
}

int mask_for(ibv_qp_state state, ibv_qp_type type) {
  const bool is_connected = type != IBV_QPT_UD;
  const bool is_reliable = is_connected && type != IBV_QPT_UC;
  int mask = IBV_QP_STATE;
  if (state == IBV_QPS_INIT) {
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  } else if (state == IBV_QPS_RTR) {
    if (is_connected) mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (is_reliable) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (state == IBV_QPS_RTS) {
    mask |= IBV_QP_SQ_PSN;
    if (is_reliable) mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return mask;
}

}  // namespace

Owned<ibv_context> open_device(std::size_t index) {
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list{ibv_get_device_list(&count),
                                                                           ibv_free_device_list};
  if (!list || count == 0) throw std::runtime_error{"there is no RDMA device"};
  return own(ibv_open_device(list.get()[std::min(index, static_cast<std::size_t>(count) - 1)]),
             "ibv_open_device");
}

ibv_port_attr query_port(ibv_context* context, std::uint8_t number) {
  ibv_port_attr port{};
  check(ibv_query_port(context, number, &port), "ibv_query_port");
  return port;
}

QpAddress address_of(const ibv_qp* qp, const LinkSettings& settings) {
  QpAddress address{.qpn = qp->qp_num};
  if (ibv_query_gid(qp->context, settings.port, settings.gid_index, &address.gid) != 0)
    check(errno, "ibv_query_gid");
  return address;
}

ibv_ah_attr path_to(const ibv_gid& gid, const LinkSettings& settings) {
  return {.grh = {.dgid = gid, .sgid_index = settings.gid_index, .hop_limit = 64},
          .is_global = 1,
          .port_num = settings.port};
}

Transition transition_to(ibv_qp_state state, ibv_qp_type type, const QpAddress& peer,
                         const LinkSettings& settings) {
  return {.attributes = {.qp_state = state,
                         .path_mtu = settings.mtu,
                         .qkey = settings.qkey,
                         .rq_psn = settings.first_psn,
                         .sq_psn = settings.first_psn,
                         .dest_qp_num = peer.qpn,
                         .qp_access_flags = settings.access,
                         .ah_attr = path_to(peer.gid, settings),
                         .pkey_index = settings.pkey_index,
                         .max_rd_atomic = settings.reads_and_atomics,
                         .max_dest_rd_atomic = settings.reads_and_atomics,
                         .min_rnr_timer = settings.min_rnr_timer,
                         .port_num = settings.port,
                         .timeout = settings.timeout,
                         .retry_cnt = settings.retry_count,
                         .rnr_retry = settings.rnr_retry},
          .mask = mask_for(state, type)};
}

void connect(ibv_qp* qp, const QpAddress& peer, const LinkSettings& settings) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Transition step = transition_to(state, qp->qp_type, peer, settings);
    check(ibv_modify_qp(qp, &step.attributes, step.mask), "ibv_modify_qp");
  }
}

Owned<ibv_mr> register_memory(ibv_pd* pd, std::span<std::byte> memory, unsigned access) {
  return own(ibv_reg_mr(pd, memory.data(), memory.size(), access), "ibv_reg_mr");
}

std::vector<ibv_wc> await_completions(ibv_cq* cq, std::size_t count) {
  std::vector<ibv_wc> completions(count);
  auto deadline = std::chrono::steady_clock::now() + kWaitLimit;
  for (std::span<ibv_wc> missing{completions}; !missing.empty();) {
    const int polled = ibv_poll_cq(cq, static_cast<int>(missing.size()), missing.data());
    if (polled < 0) throw std::runtime_error{"ibv_poll_cq failed"};
    missing = missing.subspan(static_cast<std::size_t>(polled));
    const auto now = std::chrono::steady_clock::now();
    if (polled > 0) deadline = now + kWaitLimit;
    if (now > deadline) throw std::runtime_error{"a completion did not come"};
  }
  return completions;
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = pattern_word(seed, offset);
    std::memcpy(&bytes[offset], &word, std::min(sizeof word, bytes.size() - offset));
  }
}

bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = pattern_word(seed, offset);
    if (std::memcmp(&bytes[offset], &word, std::min(sizeof word, bytes.size() - offset)) != 0) return false;
  }
  return true;
}

}  // namespace rocemu::clients
