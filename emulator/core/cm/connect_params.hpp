// What a REQ or a SIDR_REQ asks for, and the defaults for what a program does not choose.
#pragma once

#include <cstdint>

#include "emulator/abi/cm.hpp"

namespace rocemu::cm {

// These are Linux's values, so that both ends of a mixed network wait equally long. A timeout is an exponent,
// as for `wire::ack_timeout`.
inline constexpr std::uint8_t kResponseTimeout = 20;
inline constexpr std::uint8_t kMaxRetries = 15;
inline constexpr std::uint8_t kDefaultAckTimeout = 17;

struct PathRecord {
  abi::AddressVector vector{};
  std::uint32_t mtu = 0;
  std::uint8_t ack_timeout = kDefaultAckTimeout;
};

/// A REQ or a SIDR_REQ, from the point of view of the side that holds this.
struct ConnectParams {
  std::uint64_t service_id = 0;
  /// UD is resolved with a SIDR_REQ. RC and UC are connected with a REQ.
  abi::QpType type{};
  PathRecord path{};
  abi::CmParameters parameters{};
};

}  // namespace rocemu::cm
