// What every device says of itself, through verbs, sysfs and netlink alike.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>

#include "emulator/abi/limits.hpp"

namespace rocemu::abi {

/// The locally administered prefix of the devices' MAC addresses. Programs special-case real vendors.
inline constexpr std::uint32_t kVendorId = 0x02'007F;

inline unsigned capabilities(const Limits& limits) {
  const auto unless_none = [](std::uint64_t limit, unsigned flags) { return limit > 0 ? flags : 0; };
  constexpr unsigned kAlways =
      IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_AUTO_PATH_MIG |
      IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_UD_AV_PORT_ENFORCE | IBV_DEVICE_CURR_QP_STATE_MOD |
      IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
      IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_RAW_IP_CSUM;
  return kAlways | unless_none(limits.max_flow, IBV_DEVICE_MANAGED_FLOW_STEERING) |
         unless_none(limits.max_srq, IBV_DEVICE_SRQ_RESIZE) |
         unless_none(std::min(limits.max_xrcd, limits.max_srq), IBV_DEVICE_XRC) |
         unless_none(limits.max_mw, IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

inline constexpr unsigned kPortCapabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;

/// The physical state of a port: LinkUp or Disabled.
constexpr std::uint8_t physical_state(bool is_up) { return is_up ? 5 : 3; }

}  // namespace rocemu::abi
