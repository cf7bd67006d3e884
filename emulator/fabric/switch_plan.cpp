#include "emulator/fabric/switch_plan.hpp"

#include <array>

namespace rocemu::fabric {
namespace {

template <typename... Values>
constexpr auto bytes_of(Values... values) {
  return std::array{static_cast<std::byte>(values)...};
}

}  // namespace

SwitchPlan::SwitchPlan(std::size_t devices, std::size_t ports_of_each) : devices_{devices} {
  for (std::size_t rail = 0; rail < ports_of_each; ++rail) {
    for (std::size_t host = 1; host <= devices; ++host) {
      // The kernel's loopback answers for all of 127/8, so TCP reaches these addresses with no set-up.
      ports_.push_back({.mac = {bytes_of(0x02, 0, 127, 77, rail, host)},
                        .ipv4 = wire::IpAddress::from_bytes(bytes_of(127, 77, rail, host)),
                        .ipv6 = {bytes_of(0xFD, 0x77, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, rail, host)}});
    }
  }
}

std::optional<std::size_t> SwitchPlan::index_of(Bytes address) const {
  const Bytes ending = address.last(2);
  const std::size_t index =
      (std::to_integer<std::size_t>(ending[0]) * devices_) + std::to_integer<std::size_t>(ending[1]) - 1;
  return index < ports_.size() ? std::optional{index} : std::nullopt;
}

std::optional<wire::MacAddress> SwitchPlan::find_neighbour(const wire::IpAddress& address) const {
  const std::optional<std::size_t> index = index_of(address.gid);
  if (!index) return std::nullopt;
  const Addresses& port = ports_[*index];
  if (address != port.ipv4 && address != port.ipv6) return std::nullopt;
  return port.mac;
}

std::optional<std::size_t> SwitchPlan::port_with(const wire::MacAddress& address) const {
  const std::optional<std::size_t> index = index_of(address.bytes);
  return index && ports_[*index].mac == address ? index : std::nullopt;
}

}  // namespace rocemu::fabric
