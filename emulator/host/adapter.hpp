// A device, plugged into its port.
#pragma once

#include <deque>

#include "emulator/device/device.hpp"
#include "emulator/net/port.hpp"

namespace rocemu::host {

struct Adapter {
  Adapter(device::DeviceConfig config, net::Port& link) : device{std::move(config)}, port{link} {}

  device::Device device;
  net::Port& port;
};

/// A deque, because devices never move.
using Adapters = std::deque<Adapter>;

}  // namespace rocemu::host
