// Plugs a port of a device into a real wire.
#pragma once

#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/monitor/live_capture.hpp"
#include "emulator/daemon/netdev/wire_port.hpp"

namespace rocemu::daemon {

/// The port follows the link's state, addresses and MTU, and counts what the port loses.
class WireAdapter {
 public:
  /// Gives the port to a device, and returns that device.
  using Install = std::function<Adapter&(device::PortConfig config, netdev::Port& link)>;

  /// `config` has the largest MTU to use.
  WireAdapter(const Install& install, device::PortConfig config, netdev::Link& link, netdev::IpLayer& layer,
              const LiveCapture& capture);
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
