// A port on a real wire, below IP. Each kind of DPDK device implements this interface.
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
  /// The name of the kernel's interface, if the link has one.
  std::string interface;

  bool operator==(const LinkState&) const = default;
};

struct LinkLosses {
  static constexpr std::size_t kMostKept = 64;

  void add_unsent(Bytes frame) {
    ++unsent;
    if (unsent_frames.size() < kMostKept) unsent_frames.emplace_back(frame.begin(), frame.end());
  }

  /// Frames that arrived and found the receive ring full.
  std::uint64_t missed = 0;
  /// Frames that the link was given and could not send.
  std::uint64_t unsent = 0;
  /// Copies of the first few unsent frames, so that `rocemu why` can name their QPs.
  std::vector<std::vector<std::byte>> unsent_frames{};
};

class Link : public FramePort {
 public:
  virtual LinkState state() = 0;
  /// Returns the losses since the last call.
  virtual LinkLosses take_losses() = 0;
  /// Names all the multicast addresses that the link must receive from now on, in case it has a filter.
  virtual void listen_to(std::span<const wire::MacAddress> /*groups*/) {}
  /// While this is on, the link receives every frame, whatever its protocol and address. Turning it on throws
  /// if the link cannot.
  virtual void set_promiscuous(bool /*is_on*/) {}
};

}  // namespace rocemu::netdev
