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
  kSendQueueDrained = 5,
  kPathMigrated = 6,
  kPathMigrationError = 7,
  kDeviceFatal = 8,
  kPortActive = 9,
  kPortError = 10,
  kSrqLimitReached = 15,
  kLastReceiveReached = 16,
  kGidChange = 18,
  kWqFatal = 19,
  /// This type occurs only on completion channels.
  kCompletion = 0x100,
  /// Events were lost here, because too many were unread.
  kOverflow,
};

struct Event {
  EventType type{};
  /// The handle is `kNone` for an event of a port or of the device.
  Handle object{};
  std::uint32_t port = 0;
  bool operator==(const Event&) const = default;
};

}  // namespace rocemu::abi
