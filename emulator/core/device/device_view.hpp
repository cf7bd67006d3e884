// Which of a daemon's devices a process can see and use.
#pragma once

#include <string>

#include "emulator/core/transport/port_settings.hpp"

namespace rocemu::device {

/// With neither name, the view has every device. With only a node, it has the devices of that node, also
/// those that are added later. A view of one device names that device's node too.
struct DeviceView {
  static DeviceView of(const transport::PortSettings& port) { return {port.node, port.device_name}; }

  bool has_all() const { return node.empty() && device.empty(); }
  bool has(const transport::PortSettings& port) const { return shares_with(port.node, port.device_name); }
  bool overlaps(const DeviceView& other) const {
    return other.has_all() || shares_with(other.node, other.device);
  }

  std::string node{};
  std::string device{};

 private:
  bool shares_with(const std::string& other_node, const std::string& other_device) const {
    return has_all() ||
           (node == other_node && (device.empty() || other_device.empty() || device == other_device));
  }
};

}  // namespace rocemu::device
