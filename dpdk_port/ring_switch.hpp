// The built-in switch: DPDK ring ports, joined by forwarding on the destination MAC address.
#pragma once

#include <memory>
#include <vector>

#include "dpdk_port/eal.hpp"
#include "emulator/daemon/netdev/port.hpp"
#include "emulator/fabric/switch_plan.hpp"

namespace rocemu::dpdk {

/// It loses nothing. A frame keeps its sender's buffer until it is received, and every inbound ring has
/// room for all the buffers that exist. So a sender that runs ahead empties its own pool and waits,
/// and no device can use up another's.
class RingSwitch {
 public:
  static std::size_t memory_needed(const fabric::SwitchPlan& plan);

  /// The EAL and the plan must outlive the switch.
  RingSwitch(const Eal& eal, const fabric::SwitchPlan& plan);
  RingSwitch(const RingSwitch&) = delete;
  RingSwitch& operator=(const RingSwitch&) = delete;
  ~RingSwitch();

  netdev::Port& port(std::size_t index);

 private:
  class Link;

  void forward_from(Link& link);

  const fabric::SwitchPlan& plan_;
  std::vector<std::unique_ptr<Link>> links_;
};

}  // namespace rocemu::dpdk
