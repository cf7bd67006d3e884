#include "emulator/daemon/cluster/cluster_plan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "wire/format.hpp"

namespace rocemu::daemon {

std::vector<wire::IpPrefix> ClusterPlan::addresses_of_head() {
  return {{wire::IpAddress::from_halves(0, 0xFFFF'0A4D'00FE), 24},
          {wire::IpAddress::from_halves(0xFD77ULL << 48U, 0xFE), 64}};
}

ClusterPlan::ClusterPlan(std::span<const DeviceSpec> devices) {
  const auto add = [&](const std::string& host, const std::string& name,
                       std::vector<wire::IpPrefix> addresses) {
    if (std::ranges::find(hosts, host) == hosts.end()) hosts.push_back(host);
    interfaces.push_back({host, name, fmt::format("port{}", interfaces.size()), std::move(addresses)});
  };
  for (const DeviceSpec& device : devices) add(device.node, device.interface, device.addresses);
  add(std::string{abi::kHeadNode}, "eth0", addresses_of_head());
}

std::string ClusterPlan::host_table() const {
  std::string table;
  for (const std::string& host : hosts) {
    const std::vector<wire::IpPrefix>& own = std::ranges::find(interfaces, host, &Interface::host)->addresses;
    const auto ipv4 = std::ranges::find_if(own, &wire::IpAddress::is_v4, &wire::IpPrefix::address);
    if (ipv4 != own.end()) table += fmt::format("{}\t{}\n", ipv4->address, host);
  }
  return table;
}

}  // namespace rocemu::daemon
