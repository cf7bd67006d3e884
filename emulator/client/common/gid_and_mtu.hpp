// The encodings of GIDs and MTUs that both verbs and rdma_cm need.
#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstdint>

#include "emulator/abi/wqe.hpp"

namespace rocemu::client {

/// Returns zero for a value that is not an `ibv_mtu`.
constexpr std::uint32_t mtu_bytes(unsigned mtu) {
  return mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 ? 128U << mtu : 0;
}

inline ibv_mtu to_verbs_mtu(std::uint32_t bytes) { return static_cast<ibv_mtu>(std::bit_width(bytes / 256)); }

inline abi::Gid ipv4_gid(__be32 address) {
  return std::bit_cast<abi::Gid>(std::array<__be32, 4>{0, 0, htobe32(0xFFFF), address});
}

}  // namespace rocemu::client
