// Which addresses are behind each port of the built-in switch. The switch is told them, and learns nothing.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "wire/address.hpp"

namespace rocemu::fabric {

class SwitchPlan {
 public:
  /// The addresses of the device port that is plugged into one port of the switch.
  struct Addresses {
    wire::MacAddress mac;
    std::vector<wire::IpAddress> ips;
  };

  /// A MAC address, and an IPv4 and then an IPv6 address. Both numbers count from zero.
  static Addresses default_addresses(std::size_t device, std::size_t port = 0);

  /// Gives every port its default addresses.
  explicit SwitchPlan(std::size_t devices, std::size_t ports_of_each = 1);

  /// Indexed by the switch's port: every device's first port, and then every device's second.
  const std::vector<Addresses>& ports() const { return ports_; }
  /// `index` may be the next after the last. Any other port that had one of the IP addresses loses it.
  void assign(std::size_t index, Addresses addresses);

  std::optional<wire::MacAddress> find_neighbour(const wire::IpAddress& address) const;
  std::optional<std::size_t> port_with(const wire::MacAddress& address) const;

 private:
  std::vector<Addresses> ports_;
};

}  // namespace rocemu::fabric
