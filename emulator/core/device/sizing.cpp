#include "emulator/core/device/sizing.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::device {
namespace {

std::uint32_t within(std::string_view field, std::uint32_t value, std::uint32_t least, std::uint64_t most) {
  if (value < least || value > most) {
    throw abi::ErrnoError{EINVAL,
                          fmt::format("{} is {}, and must be from {} to {}", field, value, least, most)};
  }
  return value;
}

std::uint32_t granted_depth(std::string_view field, std::uint32_t requested, std::uint32_t least,
                            std::uint64_t most, Sizing sizing) {
  const std::uint32_t depth = within(field, requested, least, most);
  return sizing == Sizing::kExact ? depth
                                  : std::min(abi::capacity_for(depth), static_cast<std::uint32_t>(most));
}

/// Programs ask for no SGEs and then post one, which works on hardware.
std::uint32_t num_sge(std::string_view field, std::uint32_t requested, std::uint64_t most) {
  return std::max(within(field, requested, 0, most), 1U);
}

}  // namespace

std::uint32_t grant_cq_depth(std::uint32_t requested, const abi::Limits& limits, Sizing sizing) {
  return granted_depth("cqe", requested, 1, limits.max_cqe, sizing);
}

abi::QueueSize grant_srq_size(abi::QueueSize requested, const abi::Limits& limits, Sizing sizing) {
  return {.depth = granted_depth("max_wr", requested.depth, 1, limits.max_srq_wr, sizing),
          .sges = num_sge("max_sge", requested.sges, limits.max_srq_sge)};
}

abi::QueueSize grant_wq_size(abi::QueueSize requested, const abi::Limits& limits, Sizing sizing) {
  return {.depth = granted_depth("max_wr", requested.depth, 1, limits.max_qp_wr, sizing),
          .sges = num_sge("max_sge", requested.sges, limits.max_sge)};
}

abi::QpCapacity grant_qp_capacity(const abi::QpCapacity& requested, bool has_own_receives,
                                  const abi::Limits& limits, Sizing sizing) {
  abi::QpCapacity granted{
      .send = {.depth = granted_depth("cap.max_send_wr", requested.send.depth, 0, limits.max_qp_wr, sizing),
               .sges = num_sge("cap.max_send_sge", requested.send.sges, limits.max_sge)},
      .inline_bytes = within("cap.max_inline_data", requested.inline_bytes, 0, limits.max_inline_data),
      .tso_header_bytes = within("max_tso_header", requested.tso_header_bytes, 0, abi::kMaxTsoHeader)};
  if (sizing == Sizing::kRounded)
    granted.inline_bytes =
        std::min(abi::send_body_size(granted), static_cast<std::uint32_t>(limits.max_inline_data));
  if (has_own_receives) {
    granted.receive = {
        .depth = granted_depth("cap.max_recv_wr", requested.receive.depth, 0, limits.max_qp_wr, sizing),
        .sges = num_sge("cap.max_recv_sge", requested.receive.sges, limits.max_sge)};
  }
  return granted;
}

std::uint64_t device_limit(abi::ObjectKind kind, const abi::Limits& limits) {
  switch (kind) {
    using enum abi::ObjectKind;
    case kFlow: return limits.max_flow;
    case kFlowCounters: return limits.max_counters;
    case kIndirectionTable: return limits.max_rwq_indirection_tables;
    case kWq:
    case kQp: return limits.max_qp;
    case kAddressHandle: return limits.max_ah;
    case kMw: return limits.max_mw;
    case kMr: return limits.max_mr;
    case kDeviceMemory: return limits.max_dm_size / abi::kDeviceMemoryWord;
    case kSrq: return limits.max_srq;
    case kXrcDomain: return limits.max_xrcd;
    case kCq: return limits.max_cq;
    case kChannel: return limits.max_comp_channel;
    case kParentDomain:
    case kPd: return limits.max_pd;
  }
  return 0;
}

}  // namespace rocemu::device
