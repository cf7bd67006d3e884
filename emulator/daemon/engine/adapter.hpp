// One of the daemon's devices, with the pipeline and the link of each of its ports.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "emulator/core/device/device.hpp"
#include "emulator/daemon/device_spec.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/netdev/frame_port.hpp"
#include "emulator/fabric/port_pipeline.hpp"

namespace rocemu::daemon {

struct AttachedPort {
  AttachedPort(device::Device& device, device::Port& port, fabric::RuleSet& rules,
               netdev::FramePort& own_link, fabric::SwitchPort* switch_port)
      : pipeline{device, port, rules, switch_port}, link{own_link} {}

  fabric::PortPipeline pipeline;
  netdev::FramePort& link;
};

class Adapter {
 public:
  /// `switch_port` is null on a wire.
  Adapter(device::DeviceConfig config, fabric::RuleSet& rules, netdev::FramePort& link,
          fabric::SwitchPort* switch_port)
      : device{std::move(config)}, rules_{rules} {
    ports.emplace_back(device, device.port(), rules, link, switch_port);
  }

  void add_port(device::PortConfig config, netdev::FramePort& link, fabric::SwitchPort* switch_port) {
    ports.emplace_back(device, device.add_port(std::move(config)), rules_, link, switch_port);
  }
  /// Makes every frame that a fault rule holds back go on at once.
  void release_held_frames() {
    for (AttachedPort& port : ports) port.pipeline.release_held_frames();
  }

  device::Device device;
  std::deque<AttachedPort> ports;
  /// Reports and rules use the device's own name. That has the node in front of this one, if devices on
  /// several nodes have the same.
  std::string name_for_programs;
  DeviceSpec spec;
  /// The device has been removed, and another has got its port on the switch. It takes no more turns.
  bool is_unplugged = false;
  /// With `--threads`, the device's worker polls this. It is kept here because clients outlive the workers.
  std::optional<Poller> worker_poller;

 private:
  fabric::RuleSet& rules_;
};

/// A deque, because devices must never move.
using Adapters = std::deque<Adapter>;

/// Throws an `ErrnoError` if there is no such device, or if it has been removed.
device::Device& find_device(Adapters& adapters, std::uint64_t guid);
/// The poller for descriptors that concern only one device: that of its worker, or else `shared`.
Poller& poller_for(Adapters& adapters, const device::Device& device, Poller& shared);
/// Finds the port that has an address, for the fault rules.
fabric::Endpoint endpoint_with(const Adapters& adapters, const wire::IpAddress& address);
}  // namespace rocemu::daemon
