// Finds the RDMA packet in a captured frame. Unlike `wire::parse`, it takes all that a capture can show.
#pragma once

#include "emulator/capture/sighting.hpp"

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

Dissection dissect(const Record& record, Sighting& sighting);

}  // namespace rocemu::capture
