#include "emulator/core/transport/port_settings.hpp"

#include <algorithm>
#include <tuple>

namespace rocemu::transport {

// The switch has no MTU of its own, so it gets the one that a link would need for the port's RDMA MTU.
std::uint32_t PortSettings::ethernet_mtu() const {
  constexpr std::uint32_t kUsual = 1500;
  return is_on_wire() ? std::min(link_mtu, wire::kMaxMtu + wire::kLongestHeaders)
                      : std::max(kUsual, mtu + wire::kLongestHeaders);
}

std::uint8_t PortSettings::index_of(const wire::IpAddress& address) const {
  return static_cast<std::uint8_t>(std::ranges::find(gids, address) - gids.begin());
}

std::optional<wire::IpAddress> PortSettings::address_like(const wire::IpAddress& address) const {
  const auto fitness = [&](const wire::IpAddress& gid) {
    return std::tuple{gid != wire::IpAddress{} && gid.is_v4() == address.is_v4(),
                      gid.is_link_local() == address.is_link_local(), gid.common_bits(address)};
  };
  const auto best = std::ranges::max_element(gids, {}, fitness);
  return best != gids.end() && std::get<0>(fitness(*best)) ? std::optional{*best} : std::nullopt;
}

}  // namespace rocemu::transport
