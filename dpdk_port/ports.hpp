// The kinds of port that DPDK gives a daemon, and the choice among them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/daemon/engine/simulator_port.hpp"
#include "emulator/fabric/switch.hpp"
#include "wire/route.hpp"

namespace rocemu::dpdk {

/// With no interface, PCI device, virtual device or simulator, the ports are those of the built-in switch.
struct ProviderSettings {
  bool has_wire() const { return !interfaces.empty() || pci || vdev || simulator; }

  /// The devices that the daemon starts with.
  std::vector<daemon::DeviceSpec> devices;
  unsigned ports_per_device = 1;
  /// The rate, queues and marking of the built-in switch. Without them it forwards at once.
  std::optional<fabric::SwitchSettings> switch_queue;
  /// Kernel interfaces to share, one for each port.
  std::vector<std::string> interfaces;
  bool uses_xdp = false;
  std::optional<std::string> pci;
  std::optional<std::string> vdev;
  /// The socket for a hardware simulator. This is the one kind of port that needs no DPDK.
  std::optional<std::string> simulator;
  /// With addresses of its own, the daemon is a host on the link, apart from the kernel.
  std::vector<wire::IpPrefix> addresses;
  std::vector<wire::IpAddress> gateways;
  std::optional<wire::VlanTag> vlan;
  /// The largest RDMA MTU.
  std::optional<unsigned> mtu;
  std::vector<std::string> eal_arguments;
};

// DPDK starts only when the daemon opens the ports.
std::unique_ptr<daemon::PortProvider> make_switch_ports(const ProviderSettings& settings);
std::unique_ptr<daemon::PortProvider> make_wire_ports(const ProviderSettings& settings);

inline std::unique_ptr<daemon::PortProvider> make_ports(const ProviderSettings& settings) {
  if (settings.simulator) {
    return std::make_unique<daemon::SimulatorPort>(daemon::SimulatorPort::Settings{
        .path = *settings.simulator,
        .stack = {.addresses = settings.addresses, .gateways = settings.gateways, .vlan = settings.vlan},
        .mtu = settings.mtu.value_or(wire::kMaxMtu)});
  }
  return settings.has_wire() ? make_wire_ports(settings) : make_switch_ports(settings);
}

}  // namespace rocemu::dpdk
