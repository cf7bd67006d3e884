// The hosts of `--nodes`, with their interfaces and addresses.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "emulator/daemon/device_spec.hpp"

namespace rocemu::daemon {

struct ClusterPlan {
  struct Interface {
    std::string host;
    std::string name;
    /// The other end of its veth pair, which is a port of the bridge.
    std::string bridge_port;
    std::vector<wire::IpPrefix> addresses;
  };

  /// 10.77.0.254 and fd77::fe.
  static std::vector<wire::IpPrefix> addresses_of_head();

  /// Gives each device an interface on its node, and adds the head.
  explicit ClusterPlan(std::span<const DeviceSpec> devices);

  /// The lines that /etc/hosts needs.
  std::string host_table() const;

  std::vector<std::string> hosts;
  std::vector<Interface> interfaces;
};

}  // namespace rocemu::daemon
