// A device, with each of its ports plugged in.
#pragma once

#include <deque>

#include "emulator/core/device/device.hpp"
#include "emulator/daemon/netdev/port.hpp"

namespace rocemu::daemon {

struct Cable {
  device::Port& port;
  netdev::Port& link;
};

struct Adapter {
  Adapter(device::DeviceConfig config, netdev::Port& link)
      : device{std::move(config)}, cables{{device.port(), link}} {}

  device::Port& add_port(device::PortConfig config, netdev::Port& link) {
    cables.push_back({device.add_port(std::move(config)), link});
    return cables.back().port;
  }

  device::Device device;
  std::vector<Cable> cables;
};

/// A deque, because devices never move.
using Adapters = std::deque<Adapter>;

/// Throws a refusal if there is none, or it has been removed.
device::Device& find_device(Adapters& adapters, std::uint64_t guid);
/// Whose an address is.
fabric::Station station_with(const Adapters& adapters, const wire::IpAddress& address);
/// Returns the first one's id. Throws `std::invalid_argument` if one is bad, and then adds none.
std::uint32_t add_rules(fabric::RuleSet& rules, std::span<const std::string> texts, const Adapters& adapters);

}  // namespace rocemu::daemon
