// What a device advertises, and enforces.
#pragma once

#include <cstdint>

namespace rocemu::abi {

/// DPDK allows this many ports.
inline constexpr std::uint32_t kMaxDevices = 32;

/// QP numbers stay below this, so that each has a bit in the ready set.
inline constexpr std::uint32_t kQpNumberLimit = 1U << 18U;
/// Lower numbers are kept for the management QPs.
inline constexpr std::uint32_t kFirstQpNumber = 0x10;

// Objects on one device, over all its clients.
inline constexpr std::uint32_t kMaxQps = kQpNumberLimit - kFirstQpNumber;
inline constexpr std::uint32_t kMaxCqs = 1U << 19U;
inline constexpr std::uint32_t kMaxSrqs = 1U << 16U;
inline constexpr std::uint32_t kMaxDomains = 1U << 18U;
inline constexpr std::uint32_t kMaxRegions = 1U << 20U;
inline constexpr std::uint32_t kMaxAddressHandles = 1U << 20U;
inline constexpr std::uint32_t kMaxChannels = 1U << 16U;

inline constexpr std::uint32_t kMaxWorkRequests = 1U << 15U;
inline constexpr std::uint32_t kMaxCompletions = 1U << 22U;
inline constexpr std::uint32_t kMaxSegments = 32;
inline constexpr std::uint32_t kMaxInlineBytes = 1024;
/// Reads and atomics outstanding on one QP, in each direction.
inline constexpr std::uint32_t kMaxReadsAndAtomics = 128;

/// Multicast groups on one device, and QPs in one group.
inline constexpr std::uint32_t kMaxGroups = 8192;
inline constexpr std::uint32_t kMaxGroupMembers = 256;

/// rdma_cm ids in one daemon, and unread connect requests of one listener.
inline constexpr std::uint32_t kMaxCmIds = 1U << 19U;
inline constexpr std::uint32_t kMaxBacklog = 1024;

/// The longest that a device takes to acknowledge, as a timeout exponent.
inline constexpr std::uint8_t kAckDelay = 15;

inline constexpr std::uint8_t kPortNumber = 1;
inline constexpr std::uint32_t kGidTableSize = 16;
inline constexpr std::uint32_t kPkeyTableSize = 1;

}  // namespace rocemu::abi
