// A captured packet with its own copy of the payload, for keeping beyond the record that it came from.
#pragma once

#include <vector>

#include "emulator/capture/pcap/captured_packet.hpp"

namespace rocemu::analysis {

class OwnedPacket {
 public:
  explicit OwnedPacket(const capture::CapturedPacket& packet)
      : packet_{packet}, payload_{packet.payload.begin(), packet.payload.end()} {
    packet_.payload = payload_;
  }
  // A move keeps the vector's buffer, which the packet points into. A copy would not.
  OwnedPacket(OwnedPacket&&) = default;
  OwnedPacket& operator=(OwnedPacket&&) = default;

  const capture::CapturedPacket& operator*() const { return packet_; }
  const capture::CapturedPacket* operator->() const { return &packet_; }

 private:
  capture::CapturedPacket packet_;
  std::vector<std::byte> payload_;
};

}  // namespace rocemu::analysis
