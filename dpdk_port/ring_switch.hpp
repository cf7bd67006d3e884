// The buffers and rings that carry frames for the built-in switch. `fabric::Switch` decides where each goes.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "dpdk_port/eal.hpp"
#include "emulator/daemon/netdev/frame_port.hpp"
#include "emulator/fabric/switch.hpp"

namespace rocemu::dpdk {

/// The rings lose nothing. A frame keeps its sender's buffer until it is received, and every inbound ring has
/// room for all the buffers that exist. So a sender that runs ahead empties its own pool and waits, and no
/// device can use up the buffers of another.
class RingSwitch {
 public:
  static std::size_t memory_needed(std::size_t most_ports);

  /// The EAL and the switch must outlive this object.
  RingSwitch(const Eal& eal, fabric::Switch& forwarding, std::size_t most_ports);
  RingSwitch(const RingSwitch&) = delete;
  RingSwitch& operator=(const RingSwitch&) = delete;
  ~RingSwitch();

  /// Makes a port, or empties an old one, for a new device. Ports are made in the order of their indices.
  netdev::FramePort& renew_port(std::size_t index);

 private:
  class RingPort;

  void forward_from(std::size_t ingress);

  fabric::Switch& switch_;
  std::size_t most_ports_;
  std::vector<std::unique_ptr<RingPort>> ports_;
};

}  // namespace rocemu::dpdk
