// Plugs a device into a real wire.
#pragma once

#include "emulator/capture/capture_writer.hpp"
#include "emulator/host/adapter.hpp"
#include "emulator/net/wire_port.hpp"

namespace rocemu::host {

/// The device follows the link's state, addresses and MTU, and counts what the port loses.
class WireAdapter {
 public:
  /// `config` gives the name, the numbers and the largest MTU to use. `capture` may be null.
  WireAdapter(Adapters& adapters, device::DeviceConfig config, net::Link& link, net::IpLayer& layer,
              capture::CaptureWriter* capture);
  WireAdapter(const WireAdapter&) = delete;
  WireAdapter& operator=(const WireAdapter&) = delete;

 private:
  void follow(const net::LinkState& link, const std::vector<wire::IpAddress>& addresses);
  void record(Bytes frame);

  std::uint32_t largest_mtu_;
  capture::CaptureWriter* capture_;
  net::WirePort port_;
  device::Device* device_ = nullptr;
};

}  // namespace rocemu::host
