// A port on a real wire, below IP.
#pragma once

#include <string>

#include "emulator/net/port.hpp"
#include "wire/address.hpp"

namespace rocemu::net {

struct LinkState {
  wire::MacAddress mac{};
  /// The largest IP packet.
  std::uint32_t mtu = 0;
  bool is_up = false;
  /// The kernel's name for it, if the kernel knows it.
  std::string interface;

  bool operator==(const LinkState&) const = default;
};

struct LinkLosses {
  /// Arrived, and found no room.
  std::uint64_t missed = 0;
  /// Were handed over, and never left.
  std::uint64_t unsent = 0;
};

/// A buffer that is shrunk to nothing is passed over by `transmit`.
class Link : public Port {
 public:
  virtual LinkState state() = 0;
  /// Since the last call.
  virtual LinkLosses take_losses() = 0;
  /// It then fills in each IPv4 header checksum that is zero.
  virtual bool offloads_ip_checksum() const { return false; }
};

}  // namespace rocemu::net
