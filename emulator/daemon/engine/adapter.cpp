#include "emulator/daemon/engine/adapter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::daemon {

device::Device& find_device(Adapters& adapters, std::uint64_t guid) {
  for (Adapter& adapter : adapters) {
    if (adapter.device.guid() != guid) continue;
    if (adapter.device.is_removed())
      throw abi::ErrnoError{ENODEV, adapter.device.name() + " has been removed"};
    return adapter.device;
  }
  throw abi::ErrnoError{ENODEV, "the daemon has no such device"};
}

Poller& poller_for(Adapters& adapters, const device::Device& device, Poller& shared) {
  for (Adapter& adapter : adapters) {
    if (&adapter.device == &device && adapter.worker_poller) return *adapter.worker_poller;
  }
  return shared;
}

fabric::Endpoint endpoint_with(const Adapters& adapters, const wire::IpAddress& address) {
  for (const Adapter& adapter : adapters) {
    for (const device::Port& port : adapter.device.ports()) {
      if (port.has_address(address))
        return {.device = port.device_name, .port = port.number, .address = address};
    }
  }
  return {.address = address};
}

std::uint32_t add_rules(fabric::RuleSet& rules, std::span<const std::string> texts,
                        const Adapters& adapters) {
  std::vector<std::string> names;
  for (const Adapter& adapter : adapters) names.push_back(adapter.device.name());
  std::vector<fabric::FaultRule> parsed;
  for (const std::string& text : texts) {
    const fabric::FaultRule& rule = parsed.emplace_back(fabric::FaultRule::parse(text));
    for (const std::string& name : {rule.device, rule.peer_device}) {
      if (name.empty() || std::ranges::find(names, name) != names.end()) continue;
      throw std::invalid_argument{
          fmt::format("in the rule '{}', '{}' is no device: the daemon has {}. Example: drop,device={}",
                      rule.text, name, fmt::join(names, ", "), names.front())};
    }
    if (rule.port > adapters.front().device.ports().size())
      throw std::invalid_argument{fmt::format(
          "in the rule '{}', 'port' names none: a second takes --ports 2. Example: drop,port=1", rule.text)};
  }
  return rules.add(parsed);
}

}  // namespace rocemu::daemon
