#include "emulator/fabric/switch_plan.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace rocemu::fabric {
namespace {

template <typename... Values>
constexpr auto bytes_of(Values... values) {
  return std::array{static_cast<std::byte>(values)...};
}

}  // namespace

// The kernel's loopback answers for all of 127/8, so TCP reaches these addresses with no set-up.
SwitchPlan::Addresses SwitchPlan::default_addresses(std::size_t device, std::size_t port) {
  const std::size_t host = device + 1;
  return {.mac = {bytes_of(0x02, 0, 127, 77, port, host)},
          .ips = {wire::IpAddress::from_bytes(bytes_of(127, 77, port, host)),
                  {bytes_of(0xFD, 0x77, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, port, host)}}};
}

SwitchPlan::SwitchPlan(std::size_t devices, std::size_t ports_of_each) {
  for (std::size_t port = 0; port < ports_of_each; ++port) {
    for (std::size_t device = 0; device < devices; ++device)
      ports_.push_back(default_addresses(device, port));
  }
}

void SwitchPlan::assign(std::size_t index, Addresses addresses) {
  for (Addresses& port : ports_) {
    for (const wire::IpAddress& taken : addresses.ips) std::erase(port.ips, taken);
  }
  if (index == ports_.size()) ports_.emplace_back();
  ports_.at(index) = std::move(addresses);
}

std::optional<wire::MacAddress> SwitchPlan::find_neighbour(const wire::IpAddress& address) const {
  for (const Addresses& port : ports_) {
    if (std::ranges::find(port.ips, address) != port.ips.end()) return port.mac;
  }
  return std::nullopt;
}

std::optional<std::size_t> SwitchPlan::port_with(const wire::MacAddress& address) const {
  const auto found = std::ranges::find(ports_, address, &Addresses::mac);
  if (found == ports_.end()) return std::nullopt;
  return static_cast<std::size_t>(found - ports_.begin());
}

}  // namespace rocemu::fabric
