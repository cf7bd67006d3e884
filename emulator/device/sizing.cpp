#include "emulator/device/sizing.hpp"

#include <fmt/format.h>

#include <bit>

#include "emulator/abi/refusal.hpp"

namespace rocemu::device {
namespace {

std::uint32_t within(std::string_view field, std::uint32_t value, std::uint32_t least, std::uint32_t most) {
  if (value < least || value > most) {
    throw abi::Refusal{EINVAL, fmt::format("{} is {}, and must be from {} to {}", field, value, least, most)};
  }
  return value;
}

std::uint32_t work_depth(std::string_view field, std::uint32_t requested, std::uint32_t least) {
  return within(field, requested, least, abi::kMaxWorkRequests) == 0 ? 0 : std::bit_ceil(requested);
}

/// Programs ask for none and then post one, which works on hardware.
std::uint32_t segment_count(std::string_view field, std::uint32_t requested) {
  return std::max(within(field, requested, 0, abi::kMaxSegments), 1U);
}

}  // namespace

std::uint32_t grant_cq_depth(std::uint32_t requested) {
  return std::bit_ceil(within("cqe", requested, 1, abi::kMaxCompletions));
}

abi::QueueSize grant_srq_size(abi::QueueSize requested) {
  return {.depth = work_depth("max_wr", requested.depth, 1),
          .segments = segment_count("max_sge", requested.segments)};
}

abi::QpCapacity grant_qp_capacity(const abi::QpCapacity& requested, bool shares_receives) {
  abi::QpCapacity granted{
      .send = {.depth = work_depth("cap.max_send_wr", requested.send.depth, 0),
               .segments = segment_count("cap.max_send_sge", requested.send.segments)},
      .inline_bytes = within("cap.max_inline_data", requested.inline_bytes, 0, abi::kMaxInlineBytes)};
  granted.inline_bytes = abi::send_body_size(granted);
  if (!shares_receives) {
    granted.receive = {.depth = work_depth("cap.max_recv_wr", requested.receive.depth, 0),
                       .segments = segment_count("cap.max_recv_sge", requested.receive.segments)};
  }
  return granted;
}

std::uint32_t device_limit(abi::ObjectKind kind) {
  switch (kind) {
    case abi::ObjectKind::kQp: return abi::kMaxQps;
    case abi::ObjectKind::kAddressHandle: return abi::kMaxAddressHandles;
    case abi::ObjectKind::kRegion: return abi::kMaxRegions;
    case abi::ObjectKind::kSrq: return abi::kMaxSrqs;
    case abi::ObjectKind::kCq: return abi::kMaxCqs;
    case abi::ObjectKind::kChannel: return abi::kMaxChannels;
    case abi::ObjectKind::kDomain: return abi::kMaxDomains;
  }
  return 0;
}

}  // namespace rocemu::device
