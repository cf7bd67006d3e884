// Handles, and the records that the daemon writes to a client's event sockets.
#pragma once

#include <cstdint>

namespace rocemu::abi {

/// Names one object of one client. No two live objects share a handle, whatever their kinds.
enum class Handle : std::uint32_t { kNone = 0 };

enum class EventType : std::uint32_t {
  kCqError = 0,
  kQpFatal = 1,
  kQpRequestError = 2,
  kQpAccessError = 3,
  kCommunicationEstablished = 4,
  kDeviceFatal = 8,
  kPortActive = 9,
  kPortError = 10,
  kLastReceiveReached = 16,
  kGidChange = 18,
  /// On completion channels only.
  kCompletion = 0x100,
};

struct Event {
  EventType type{};
  /// `kNone` for the port.
  Handle object{};
  bool operator==(const Event&) const = default;
};

}  // namespace rocemu::abi
