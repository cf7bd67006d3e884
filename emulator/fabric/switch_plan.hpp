// The addresses on the built-in switch. They follow from port numbers, so the switch has nothing to learn.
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
    wire::IpAddress ipv4;
    wire::IpAddress ipv6;
  };

  explicit SwitchPlan(std::size_t devices, std::size_t ports_of_each = 1);

  /// Indexed by the switch's port: every device's first port, and then every device's second.
  const std::vector<Addresses>& ports() const { return ports_; }

  std::optional<wire::MacAddress> find_neighbour(const wire::IpAddress& address) const;
  std::optional<std::size_t> port_with(const wire::MacAddress& address) const;

 private:
  /// The last two bytes of each of a port's addresses give its index.
  std::optional<std::size_t> index_of(Bytes address) const;

  std::size_t devices_;
  std::vector<Addresses> ports_;
};

}  // namespace rocemu::fabric
