// The daemon's devices, with all that they are plugged into.
#pragma once

#include <list>

#include "dpdk_port/eal.hpp"
#include "dpdk_port/ring_switch.hpp"
#include "emulator/daemon/engine/capturing_port.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/engine/wire_adapter.hpp"
#include "emulator/daemon/netdev/interface.hpp"
#include "tools/rocemu/device_options.hpp"

namespace rocemu::command {

std::uint32_t random_word();

class Network {
 public:
  /// Throws with the cause and the remedy.
  Network(const DeviceOptions& options, daemon::Poller& poller, const daemon::LiveCapture& capture);

  daemon::Adapters& adapters() { return adapters_; }
  fabric::RuleSet& rules() { return rules_; }

 private:
  void build_switch();
  void share_interfaces(daemon::Poller& poller);
  void own_port();
  void plug_in(std::unique_ptr<netdev::Link> link, std::unique_ptr<netdev::IpLayer> layer,
               std::uint32_t largest_mtu);
  /// The port goes to the last device, or to a new one once that has all its ports.
  daemon::Adapter& install(device::PortConfig config, netdev::Port& link);

  const DeviceOptions& options_;
  const daemon::LiveCapture& capture_;
  fabric::RuleSet rules_;
  std::list<netdev::Interface> interfaces_;
  std::list<daemon::Poller::Watch> news_watches_;
  std::optional<dpdk::Eal> eal_;

  std::optional<fabric::SwitchPlan> plan_;
  std::optional<dpdk::RingSwitch> switch_;
  std::list<daemon::CapturingPort> capturing_ports_;

  std::vector<std::unique_ptr<netdev::Link>> links_;
  std::vector<std::unique_ptr<netdev::IpLayer>> layers_;
  std::list<daemon::WireAdapter> wires_;

  daemon::Adapters adapters_;
};

}  // namespace rocemu::command
