// Who is where on the built-in switch. Addresses follow from port numbers, so nothing is learned.
#pragma once

#include <optional>
#include <vector>

#include "wire/address.hpp"

namespace rocemu::fabric {

class SwitchPlan {
 public:
  struct Station {
    wire::MacAddress mac;
    wire::IpAddress ipv4;
    wire::IpAddress ipv6;
  };

  explicit SwitchPlan(std::size_t devices, std::size_t ports_of_each = 1);

  /// By the switch's port: each device's first, and then each one's second.
  const std::vector<Station>& stations() const { return stations_; }

  std::optional<wire::MacAddress> find_neighbour(const wire::IpAddress& address) const;
  /// A multicast frame goes to every port. That includes its sender's, whose own QPs may be members.
  static bool is_flooded(Bytes frame) {
    return frame.size() >= wire::MacAddress::kSize && wire::MacAddress::from_bytes(frame).is_multicast();
  }
  /// The port whose station has the frame's destination address.
  std::optional<std::size_t> egress_port(Bytes frame) const;

 private:
  /// From the last two bytes of any of its addresses.
  std::optional<std::size_t> index_of(Bytes address) const;

  std::size_t devices_;
  std::vector<Station> stations_;
};

}  // namespace rocemu::fabric
