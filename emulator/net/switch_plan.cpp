#include "emulator/net/switch_plan.hpp"

namespace rocemu::net {
namespace {

template <typename... Values>
constexpr auto bytes_of(Values... values) {
  return std::array{static_cast<std::byte>(values)...};
}

}  // namespace

SwitchPlan::SwitchPlan(std::size_t port_count) {
  for (std::size_t host = 1; host <= port_count; ++host) {
    // The kernel's loopback answers for all of 127/8, so TCP reaches these addresses with no set-up.
    stations_.push_back({.mac = {bytes_of(0x02, 0, 127, 77, 0, host)},
                         .ipv4 = wire::IpAddress::from_bytes(bytes_of(127, 77, 0, host)),
                         .ipv6 = {bytes_of(0xFD, 0x77, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host)}});
  }
}

std::optional<wire::MacAddress> SwitchPlan::find_neighbour(const wire::IpAddress& address) const {
  const auto port = std::to_integer<std::size_t>(address.gid.back()) - 1;
  if (port >= stations_.size()) return std::nullopt;
  const Station& station = stations_[port];
  if (address != station.ipv4 && address != station.ipv6) return std::nullopt;
  return station.mac;
}

std::optional<std::size_t> SwitchPlan::egress_port(Bytes frame) const {
  if (frame.size() < wire::MacAddress::kSize) return std::nullopt;
  const auto destination = wire::MacAddress::from_bytes(frame);
  const auto port = std::to_integer<std::size_t>(destination.bytes.back()) - 1;
  if (port >= stations_.size() || stations_[port].mac != destination) return std::nullopt;
  return port;
}

}  // namespace rocemu::net
