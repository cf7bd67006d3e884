#include "emulator/daemon/device_set.hpp"

#include <fmt/core.h>

#include <utility>

namespace rocemu::daemon {

DeviceSet::DeviceSet(Settings settings, std::unique_ptr<PortProvider> ports, Poller& poller,
                     const LiveCapture& capture, RandomSource random)
    : settings_{std::move(settings)},
      random_{std::move(random)},
      rules_{settings_.seed.value_or(random_()),
             [this](const wire::IpAddress& address) { return endpoint_with(adapters_, address); }},
      ports_{std::move(ports)} {
  ports_->open(std::bind_front(&DeviceSet::attach, this), poller, capture);
  add_rules(rules_, settings_.rules, adapters_);
}

Adapter& DeviceSet::attach(device::PortConfig config, netdev::FramePort& link,
                           fabric::SwitchPort* switch_port) {
  config.pkeys.insert(config.pkeys.end(), settings_.more_pkeys.begin(), settings_.more_pkeys.end());
  config.tuning = settings_.tuning;
  if (!adapters_.empty() && adapters_.back().ports.size() < settings_.ports_per_device) {
    adapters_.back().add_port(std::move(config), link, switch_port);
    return adapters_.back();
  }
  const auto index = static_cast<std::uint32_t>(adapters_.size());
  return adapters_.emplace_back(device::DeviceConfig{.name = fmt::format("rocemu{}", index),
                                                     .port = std::move(config),
                                                     .random = random_,
                                                     .first_qpn = first_qpn_of(index),
                                                     .limits = settings_.limits},
                                rules_, link, switch_port);
}

// Peers on a wire may still be connected to the QPs of a daemon that was killed. With the same QP numbers,
// they would take ours for those, so on a wire the numbers start at random.
std::uint32_t DeviceSet::first_qpn_of(std::uint32_t device_index) const {
  constexpr std::uint32_t kSpacingOnSwitch = 0x100;
  return ports_->is_wire() ? abi::kFirstQpNumber + (random_() % abi::kMaxQps)
                           : (device_index + 1) * kSpacingOnSwitch;
}

}  // namespace rocemu::daemon
