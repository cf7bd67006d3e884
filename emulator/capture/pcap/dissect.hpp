// Finds the RDMA packet in a captured frame. Unlike `wire::parse`, it takes all that a capture can show.
#pragma once

#include "emulator/capture/pcap/captured_packet.hpp"

namespace rocemu::capture {

enum class Dissection : std::uint8_t {
  kPacket,
  kUnrelated,
  kUnknownLink,
  // RDMA, and of no use. Only the sighting's frame, time and route are valid.
  kCutBeforeBth,
  kBadLength,
  kBadTransportVersion,
};

struct Dissected {
  /// The packet's payload lies in the record.
  explicit Dissected(const Record& record);

  CapturedPacket packet;
  LinkType link;
  Dissection outcome;
};

}  // namespace rocemu::capture
