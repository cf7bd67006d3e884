// Finds the RDMA packet in a captured frame. Unlike `wire::parse`, it accepts other links, tunnels, and
// frames that are cut short.
#pragma once

#include "emulator/capture/pcap/captured_packet.hpp"
#include "emulator/capture/pcap/record.hpp"

namespace rocemu::capture {

enum class Dissection : std::uint8_t {
  kPacket,
  kUnrelated,
  kUnknownLink,
  // The rest are RDMA packets that cannot be analysed. Only their frame, time and route are valid.
  kCutBeforeBth,
  kBadLength,
  kBadTransportVersion,
};

struct Dissected {
  /// The packet's payload points into the record.
  explicit Dissected(const Record& record);

  CapturedPacket packet;
  LinkType link;
  Dissection outcome;
};

}  // namespace rocemu::capture
