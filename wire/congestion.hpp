// The ECN bits of the IP header, and the CNP that answers a congestion mark.
#pragma once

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

// These two do not check the frame, so it must be one that we have built or parsed.

/// Recomputes the IPv4 header checksum. An IPv6 frame is left alone.
inline void fill_in_ip_checksum(MutableBytes frame) {
  constexpr std::size_t kChecksumOffset = 10;
  const MutableBytes header = frame.subspan(ethernet_size_of_own_frame(frame), kIpv4HeaderSize);
  if ((header.front() >> 4U) != std::byte{4}) return;
  Writer{header.subspan(kChecksumOffset)}.write<2>(0);
  Writer{header.subspan(kChecksumOffset)}.write<2>(internet_checksum(header));
}

inline void mark_congested(MutableBytes frame) {
  const MutableBytes header = frame.subspan(ethernet_size_of_own_frame(frame));
  header[1] |= std::byte{kEcnCongested} << ((header.front() >> 4U) == std::byte{4} ? 0U : 4U);
  fill_in_ip_checksum(frame);
}

}  // namespace rocemu::wire
