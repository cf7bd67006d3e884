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
  Network(const DeviceOptions& options, host::Poller& poller, const host::LiveCapture& capture);

  host::Adapters& adapters() { return adapters_; }
  faults::RuleSet& rules() { return rules_; }

 private:
  void build_switch();
  void share_interfaces(host::Poller& poller);
  void own_port();
  void plug_in(std::unique_ptr<net::Link> link, std::unique_ptr<net::IpLayer> layer,
               std::uint32_t largest_mtu);
  /// The port goes to the last device, or to a new one once that has all its ports.
  host::Adapter& install(device::PortConfig config, net::Port& link);

  const DeviceOptions& options_;
  const host::LiveCapture& capture_;
  faults::RuleSet rules_;
  std::list<kernel::Interface> interfaces_;
  std::list<host::Poller::Watch> news_watches_;
  std::optional<dpdk::Eal> eal_;

  std::optional<net::SwitchPlan> plan_;
  std::optional<dpdk::RingSwitch> switch_;
  std::list<host::CapturingPort> capturing_ports_;

  std::vector<std::unique_ptr<net::Link>> links_;
  std::vector<std::unique_ptr<net::IpLayer>> layers_;
  std::list<host::WireAdapter> wires_;

  host::Adapters adapters_;
};

}  // namespace rocemu::command
