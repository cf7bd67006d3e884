#include "emulator/daemon/device_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/daemon/device_lookup.hpp"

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
  if (adapters_.empty() || adapters_.back().ports.size() == settings_.ports_per_device) {
    const bool has_spec = adapters_.size() < settings_.specs.size();
    return create(has_spec ? settings_.specs[adapters_.size()] : DeviceSpec{}, std::move(config), link,
                  switch_port);
  }
  configure(config, adapters_.back().spec);
  adapters_.back().add_port(std::move(config), link, switch_port);
  return adapters_.back();
}

Adapter& DeviceSet::create(const DeviceSpec& spec, device::PortConfig config, netdev::FramePort& link,
                           fabric::SwitchPort* switch_port) {
  configure(config, spec);
  const auto index = static_cast<std::uint32_t>(adapters_.size());
  const std::string name = name_of(spec, index);
  Adapter& adapter = adapters_.emplace_back(device::DeviceConfig{.name = unique_name(name, spec.node),
                                                                 .port = std::move(config),
                                                                 .random = random_,
                                                                 .first_qpn = first_qpn_of(index),
                                                                 .limits = settings_.limits},
                                            rules_, link, switch_port);
  adapter.name_for_programs = name;
  adapter.spec = spec;
  return adapter;
}

void DeviceSet::configure(device::PortConfig& config, const DeviceSpec& spec) const {
  config.pkeys.insert(config.pkeys.end(), settings_.more_pkeys.begin(), settings_.more_pkeys.end());
  config.tuning = settings_.tuning;
  config.node = spec.node;
  config.gbps = spec.gbps;
}

std::string DeviceSet::unique_name(const std::string& name, const std::string& node) const {
  const auto is_elsewhere = [&](const DeviceSpec& other) { return other.name == name && other.node != node; };
  const auto was_elsewhere = [&](const Adapter& other) {
    return other.name_for_programs == name && other.spec.node != node;
  };
  const bool is_shared =
      std::ranges::any_of(settings_.specs, is_elsewhere) || std::ranges::any_of(adapters_, was_elsewhere);
  return is_shared && !node.empty() ? node + '/' + name : name;
}

Adapter* DeviceSet::find_vacated() {
  const auto found = std::ranges::find_if(adapters_, [](const Adapter& adapter) {
    return adapter.device.is_removed() && !adapter.is_unplugged && adapter.ports.size() == 1;
  });
  return found != adapters_.end() ? &*found : nullptr;
}

device::Device* DeviceSet::check_addition(const DeviceSpec& spec) {
  // A removed device stays in memory, since reports and departing clients refer to it.
  constexpr std::size_t kMostEverMade = 1000;
  if (ports_->is_wire())
    throw abi::ErrnoError{EOPNOTSUPP,
                          "a daemon on a wire takes no more devices: give it --iface and --device name=NAME"};
  device::Device* gives_way = nullptr;
  for (Adapter& other : adapters_) {
    const bool is_in_sight = spec.node.empty() || other.spec.node.empty() || other.spec.node == spec.node;
    if (other.spec.node == spec.name)
      throw abi::ErrnoError{EEXIST, fmt::format("a node is called {}", spec.name)};
    if (other.device.is_removed()) continue;
    if (is_in_sight && other.name_for_programs == spec.name)
      throw abi::ErrnoError{EEXIST, fmt::format("a device is already called {}", spec.name)};
    for (const wire::IpPrefix& prefix : spec.addresses) {
      const auto has_it = [&](const device::Port& port) { return port.has_address(prefix.address); };
      if (gives_way == &other.device || std::ranges::none_of(other.device.ports(), has_it)) continue;
      if (gives_way != nullptr || !other.spec.name.empty() || other.spec.node != spec.node ||
          other.device.count(abi::ObjectKind::kPd) > 0)
        throw abi::ErrnoError{
            EEXIST, fmt::format("{} already has the address {}", other.device.name(), prefix.address)};
      gives_way = &other.device;
    }
  }
  if (adapters_.size() == kMostEverMade)
    throw abi::ErrnoError{ENOSPC,
                          fmt::format("one daemon makes at most {} devices in its life", kMostEverMade)};
  const bool frees_port = gives_way != nullptr && gives_way->ports().size() == 1;
  if (ports_->unused_ports() == 0 && find_vacated() == nullptr && !frees_port)
    throw abi::ErrnoError{ENOSPC, "the switch has no free port: delete a device first"};
  return gives_way;
}

device::Device& DeviceSet::add(const DeviceSpec& spec) {
  Adapter* const vacated = find_vacated();
  ports_->add(std::bind_front(&DeviceSet::create, this, spec), spec,
              vacated != nullptr ? &vacated->device.port() : nullptr);
  if (vacated != nullptr) vacated->is_unplugged = true;
  device::Device& device = adapters_.back().device;
  for (Adapter& other : adapters_) {
    if (other.device.is_removed()) take_over(other.device, device);
  }
  return device;
}

void DeviceSet::take_over(device::Device& removed, device::Device& added) {
  const auto has_moved = [&](const wire::IpAddress& gid) {
    return gid != wire::IpAddress{} && added.port().has_address(gid);
  };
  for (device::Port& port : removed.ports()) {
    if (std::ranges::none_of(port.gids, has_moved)) continue;
    // Whatever looks for an address must find the new device.
    std::ranges::replace_if(port.gids, has_moved, wire::IpAddress{});
    rules_.rename_device(removed.name(), added.name());
    added.set_cut(added.port(), port.is_cut());
  }
}

// Peers on a wire may still be connected to the QPs of a daemon that was killed. With the same QP numbers,
// they would take ours for those, so on a wire the numbers start at random.
std::uint32_t DeviceSet::first_qpn_of(std::uint32_t device_index) const {
  constexpr std::uint32_t kSpacingOnSwitch = 0x100;
  return ports_->is_wire() ? abi::kFirstQpNumber + (random_() % abi::kMaxQps)
                           : (device_index + 1) * kSpacingOnSwitch;
}

}  // namespace rocemu::daemon
