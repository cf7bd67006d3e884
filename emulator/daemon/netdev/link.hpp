// A port on a real wire, below IP.
#pragma once

#include <string>
#include <vector>

#include "emulator/daemon/netdev/frame_port.hpp"
#include "wire/address.hpp"

namespace rocemu::netdev {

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
  static constexpr std::size_t kMostKept = 64;

  void add_unsent(Bytes frame) {
    ++unsent;
    if (unsent_frames.size() < kMostKept) unsent_frames.emplace_back(frame.begin(), frame.end());
  }

  /// Arrived, and found no room.
  std::uint64_t missed = 0;
  /// Were handed over, and never left.
  std::uint64_t unsent = 0;
  /// The first few of those.
  std::vector<std::vector<std::byte>> unsent_frames{};
};

class Link : public Port {
 public:
  virtual LinkState state() = 0;
  /// Since the last call.
  virtual LinkLosses take_losses() = 0;
  /// All the multicast addresses that are needed from now on, for a link that filters them.
  virtual void listen_to(std::span<const wire::MacAddress> /*groups*/) {}
};

}  // namespace rocemu::netdev
