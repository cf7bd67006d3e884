// Plugs a port of a device into a real wire.
#pragma once

#include <cstdint>
#include <vector>

#include "emulator/daemon/monitor/live_capture.hpp"
#include "emulator/daemon/netdev/wire_port.hpp"
#include "emulator/daemon/port_provider.hpp"

namespace rocemu::daemon {

/// Makes the device's port follow the link's state, addresses and MTU, and counts the frames that the link
/// loses.
class WireAdapter {
 public:
  /// `config.mtu` is the largest MTU to use.
  WireAdapter(const PortProvider::AttachPort& attach, device::PortConfig config, netdev::Link& link,
              netdev::IpLayer& layer, const LiveCapture& capture);
  WireAdapter(const WireAdapter&) = delete;
  WireAdapter& operator=(const WireAdapter&) = delete;

 private:
  void follow(const netdev::LinkState& link, const std::vector<wire::IpAddress>& addresses);
  void note_loss(netdev::WirePort::Loss loss, std::uint64_t frames, Bytes frame);
  void record(Bytes frame);

  std::uint32_t largest_mtu_;
  const LiveCapture& capture_;
  netdev::WirePort wire_;
  device::Device* device_ = nullptr;
  device::Port* port_ = nullptr;
};

}  // namespace rocemu::daemon
