// The ECN bits of the IP header, and the CNP that answers a congestion mark.
#pragma once

#include "wire/frame_layout.hpp"
#include "wire/ip_headers.hpp"

namespace rocemu::wire {

// The low two bits of the traffic class.
inline constexpr std::uint8_t kEcnMask = 3;
inline constexpr std::uint8_t kEcnCapable = 2;
inline constexpr std::uint8_t kEcnCongested = 3;

constexpr bool is_ecn_capable(const Route& route) { return (route.traffic_class & kEcnMask) != 0; }
constexpr bool is_marked_congested(const Route& route) {
  return (route.traffic_class & kEcnMask) == kEcnCongested;
}

inline constexpr Opcode kCnp{Service::kCnp, Operation{1}};
/// A CNP has this many bytes of zeros behind its BTH.
inline constexpr std::size_t kCnpSize = 16;
/// DSCP 48, which Mellanox hardware gives its CNPs.
inline constexpr std::uint8_t kCnpTrafficClass = 48U << 2U;

/// A frame that is not IP is left alone. An IPv4 checksum that was wrong stays wrong, as it does in a switch.
inline void mark_congested(MutableBytes frame) {
  const std::optional<FrameLayout> layout = FrameLayout::parse(frame);
  if (!layout || !layout->is_ip) return;
  const MutableBytes header = frame.subspan(layout->network_offset, layout->ip_header().size());
  const std::uint16_t error = internet_checksum(header);
  header[1] |= std::byte{kEcnCongested} << (layout->is_ipv4() ? 0U : 4U);
  if (!layout->is_ipv4()) return;
  Writer{header.subspan(kIpv4ChecksumOffset)}.write<2>(0);
  Writer{header.subspan(kIpv4ChecksumOffset)}.write<2>(internet_checksum(header, error));
}

}  // namespace rocemu::wire
