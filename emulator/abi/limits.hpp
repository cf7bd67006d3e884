// The limits that a device advertises and enforces.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rocemu::abi {

/// DPDK allows this many ports, so it also limits the ports of all devices together.
inline constexpr std::uint32_t kMaxDevices = 32;

/// QP numbers stay below this, so that each has a bit in the doorbell.
inline constexpr std::uint32_t kQpNumberLimit = 1U << 18U;
/// Lower numbers are kept for the management QPs.
inline constexpr std::uint32_t kFirstQpNumber = 0x10;

inline constexpr std::uint32_t kMaxQps = kQpNumberLimit - kFirstQpNumber;
inline constexpr std::uint32_t kMaxSges = 32;
/// Reads and atomics outstanding on one QP, in each direction.
inline constexpr std::uint32_t kMaxReadsAndAtomics = 128;
inline constexpr std::uint32_t kMaxGroups = 8192;
inline constexpr std::uint32_t kMaxLogIndirectionEntries = 11;
inline constexpr std::uint32_t kMaxIndirectionEntries = 1U << kMaxLogIndirectionEntries;
/// The longest payload and the longest header of one TSO request.
inline constexpr std::uint32_t kMaxTsoPayload = 1U << 18U;
inline constexpr std::uint32_t kMaxTsoHeader = 384;
// The device cannot report its longest header, so rdma-core's tests ask for any up to this length.
static_assert(kMaxTsoHeader >= kMaxTsoPayload / 800);

/// The fields have the names that `ibv_query_device` gives them. Options can lower each one from the value
/// here.
struct Limits {
  // Objects on one device, over all its clients.
  std::uint64_t max_qp = kMaxQps;
  std::uint64_t max_cq = 1U << 19U;
  std::uint64_t max_srq = 1U << 16U;
  std::uint64_t max_pd = 1U << 18U;
  std::uint64_t max_mr = 1U << 20U;
  std::uint64_t max_mw = 1U << 20U;
  std::uint64_t max_ah = 1U << 20U;
  std::uint64_t max_xrcd = 1U << 16U;
  std::uint64_t max_comp_channel = 1U << 16U;
  std::uint64_t max_mcast_grp = kMaxGroups;
  std::uint64_t max_dm_size = 1U << 20U;
  std::uint64_t max_flow = 1U << 18U;
  std::uint64_t max_counters = 1U << 16U;
  std::uint64_t max_rwq_indirection_tables = 1U << 12U;

  // The size of one object.
  std::uint64_t max_qp_wr = 1U << 15U;
  std::uint64_t max_srq_wr = 1U << 15U;
  std::uint64_t max_cqe = 1U << 22U;
  std::uint64_t max_sge = kMaxSges;
  std::uint64_t max_srq_sge = kMaxSges;
  std::uint64_t max_inline_data = 1024;
  std::uint64_t max_qp_rd_atom = kMaxReadsAndAtomics;
  std::uint64_t max_qp_init_rd_atom = kMaxReadsAndAtomics;
  std::uint64_t max_mcast_qp_attach = 256;
  std::uint64_t max_mr_size = std::uint64_t{1} << 47U;
  /// The most events that may wait for one descriptor, beyond what its socket holds. Every QP can raise two:
  /// one as it fails, and one for its last WQE.
  std::uint64_t max_events = std::uint64_t{2} * kMaxQps;
};

struct NamedLimit {
  std::string_view name;
  std::uint64_t Limits::* value;
};

inline constexpr auto kNamedLimits = std::to_array<NamedLimit>({
    {"max_qp", &Limits::max_qp},
    {"max_cq", &Limits::max_cq},
    {"max_srq", &Limits::max_srq},
    {"max_pd", &Limits::max_pd},
    {"max_mr", &Limits::max_mr},
    {"max_mw", &Limits::max_mw},
    {"max_ah", &Limits::max_ah},
    {"max_xrcd", &Limits::max_xrcd},
    {"max_comp_channel", &Limits::max_comp_channel},
    {"max_mcast_grp", &Limits::max_mcast_grp},
    {"max_dm_size", &Limits::max_dm_size},
    {"max_flow", &Limits::max_flow},
    {"max_counters", &Limits::max_counters},
    {"max_rwq_indirection_tables", &Limits::max_rwq_indirection_tables},
    {"max_qp_wr", &Limits::max_qp_wr},
    {"max_srq_wr", &Limits::max_srq_wr},
    {"max_cqe", &Limits::max_cqe},
    {"max_sge", &Limits::max_sge},
    {"max_srq_sge", &Limits::max_srq_sge},
    {"max_inline_data", &Limits::max_inline_data},
    {"max_qp_rd_atom", &Limits::max_qp_rd_atom},
    {"max_qp_init_rd_atom", &Limits::max_qp_init_rd_atom},
    {"max_mcast_qp_attach", &Limits::max_mcast_qp_attach},
    {"max_mr_size", &Limits::max_mr_size},
    {"max_events", &Limits::max_events},
});
static_assert(sizeof(Limits) == kNamedLimits.size() * sizeof(std::uint64_t));

/// Device memory is allocated and copied in words of this size.
inline constexpr std::uint32_t kDeviceMemoryWord = 4;
/// The bounds of a QP's rate limit, in kb/s.
inline constexpr std::uint32_t kLeastRateLimit = 1;
inline constexpr std::uint32_t kMostRateLimit = 400'000'000;

/// The most rdma_cm ids in one daemon, and the most unread connect requests of one listener.
inline constexpr std::uint32_t kMaxCmIds = 1U << 19U;
inline constexpr std::uint32_t kMaxBacklog = 1024;

/// The longest that a device takes to acknowledge, as a timeout exponent.
inline constexpr std::uint8_t kAckDelay = 15;

inline constexpr std::uint8_t kFirstPort = 1;
inline constexpr std::uint8_t kMaxPorts = 2;
inline constexpr std::uint32_t kGidTableSize = 16;
inline constexpr std::uint32_t kMaxPkeys = 16;

}  // namespace rocemu::abi
