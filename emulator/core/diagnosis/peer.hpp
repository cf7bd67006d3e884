// What is at the other end of a connected QP, as far as it is ours.
#pragma once

#include "emulator/core/device/device.hpp"
#include "emulator/core/diagnosis/incident.hpp"

namespace rocemu::diagnosis {

using Devices = std::span<const device::Device* const>;

struct Peer {
  static Peer of(const transport::QpContext& qp, Devices devices);

  /// Such as "QP 0x000200 on rocemu1".
  std::string name() const;

  wire::IpAddress address;
  wire::Qpn qpn{};
  // Each is null unless it exists and is ours.
  const device::Device* device = nullptr;
  const device::Port* port = nullptr;
  const transport::QpContext* qp = nullptr;
};

/// Whether `one` sends to `other`.
bool aims_at(const transport::QpContext& one, const transport::QpContext& other);

}  // namespace rocemu::diagnosis
