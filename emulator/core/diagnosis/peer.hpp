// What is at the other end of a connected QP, as far as this daemon can see it.
#pragma once

#include <span>
#include <string>

#include "emulator/core/device/device.hpp"

namespace rocemu::diagnosis {

using Devices = std::span<const device::Device* const>;

struct Peer {
  static Peer of(const transport::QpContext& qp, Devices devices);

  /// Such as "QP 0x000200 on rocemu1".
  std::string name() const;

  wire::IpAddress address;
  wire::Qpn qpn{};
  // Each of these three is null unless it exists in this daemon.
  const device::Device* device = nullptr;
  const device::Port* port = nullptr;
  const transport::QpContext* qp = nullptr;
  /// A fault rule has caused that QP's last RNR NAK.
  bool was_rnr_nak_forced = false;
};

/// Whether `one` sends to `other`. The reverse need not hold.
bool is_connected_to(const transport::QpContext& one, const transport::QpContext& other);

}  // namespace rocemu::diagnosis
