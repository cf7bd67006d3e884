// How a daemon gets its Ethernet ports. They come from outside, so that the daemon builds without DPDK.
#pragma once

#include <functional>

#include "emulator/daemon/device_spec.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/monitor/live_capture.hpp"

namespace rocemu::daemon {

class SimulatorPort;

/// Opens and owns all the ports of one daemon. The daemon destroys its devices before their provider.
class PortProvider {
 public:
  /// Gives a port to a device, and returns that device. Ports fill the devices in the order of the calls.
  /// `switch_port` is null on a wire.
  using AttachPort = std::function<Adapter&(device::PortConfig config, netdev::FramePort& link,
                                            fabric::SwitchPort* switch_port)>;

  virtual ~PortProvider() = default;

  /// Called once. The poller and the capture outlive the provider. Throws with the cause and the remedy.
  virtual void open(const AttachPort& attach, Poller& poller, const LiveCapture& capture) = 0;
  /// True if the ports reach hosts outside this daemon.
  virtual bool is_wire() const = 0;
  /// Not null if the time comes from a hardware simulator.
  virtual SimulatorPort* simulator() { return nullptr; }

  // Only the built-in switch takes devices later on.
  virtual std::size_t unused_ports() const { return 0; }
  /// Attaches one more port. It takes the place of `predecessor`, or an unused place if that is null.
  virtual void add(const AttachPort& /*attach*/, const DeviceSpec& /*spec*/,
                   const device::Port* /*predecessor*/) {}
};

}  // namespace rocemu::daemon
