// The control messages that inject faults, and that start captures and traces. None needs an open device.
#pragma once

#include <algorithm>
#include <bit>
#include <string_view>

#include "emulator/abi/control.hpp"

namespace rocemu::abi {

struct KillQp {
  static constexpr RequestType kType = RequestType::kKillQp;
  std::uint64_t guid = 0;
  std::uint32_t qpn = 0;
  std::uint32_t unused = 0;
  using Reply = Done;
};

/// Fails the send CQ of that QP.
struct BreakCq : KillQp {
  static constexpr RequestType kType = RequestType::kBreakCq;
};

struct RemoveDevice {
  static constexpr RequestType kType = RequestType::kRemoveDevice;
  std::uint64_t guid = 0;
  using Reply = Done;
};

/// Takes a port's link down or up, as if the cable were pulled or put back.
struct SetLink {
  static constexpr RequestType kType = RequestType::kSetLink;
  std::uint64_t guid = 0;
  std::uint32_t port = 0;
  std::uint32_t is_up = 0;
  using Reply = Done;
};

/// A string that ends at its first zero, or else with the array.
using Text = std::array<char, 4096>;

/// Adds all of the fault rules, or none. They get consecutive ids.
struct AddRules {
  static constexpr RequestType kType = RequestType::kAddRules;
  /// There is one rule on each line.
  Text rules{};
  /// The caller's view, as in `FindDevices`.
  Selector view{};
  struct Reply {
    std::uint32_t first_id = 0;
  };
};

struct ClearRules {
  static constexpr RequestType kType = RequestType::kClearRules;
  /// Zero clears every rule.
  std::uint32_t id = 0;
  using Reply = Done;
};

/// Carries a descriptor of the file to write.
struct StartCapture {
  static constexpr RequestType kType = RequestType::kStartCapture;
  /// The path is used only in messages.
  Text path{};
  using Reply = Done;
};

/// The reply carries a socket, which the daemon closes once it has finished the file. If writing has failed,
/// the reason comes first.
struct StopCapture : Done {
  static constexpr RequestType kType = RequestType::kStopCapture;
  using Reply = Done;
};

enum class TraceKind : std::uint32_t {
  kWork = 1U << 0U,
  kPacket = 1U << 1U,
  kCompletion = 1U << 2U,
  kState = 1U << 3U,
  kEvent = 1U << 4U,
  kCm = 1U << 5U,
  kFailure = 1U << 6U,
};

/// The index is the number of the kind's bit.
inline constexpr auto kTraceKindNames =
    std::to_array<std::string_view>({"work", "packet", "completion", "state", "event", "cm", "failure"});

constexpr std::string_view describe(TraceKind kind) {
  return kTraceKindNames.at(static_cast<std::size_t>(std::countr_zero(static_cast<std::uint32_t>(kind))));
}

/// The reply carries a socket. Each message on it is some whole lines, and each line a record in JSON.
struct OpenTrace {
  static constexpr RequestType kType = RequestType::kOpenTrace;
  /// Zero for every device.
  std::uint64_t guid = 0;
  /// Zero for every QP.
  std::uint32_t qpn = 0;
  /// With no kind, the trace gets the failed QPs of the processes that descend from the caller. Any user may
  /// ask for those.
  Flags<TraceKind> kinds{};
  /// A trace with no kind also gets what the processes of this run report.
  RunId run{};
  using Reply = Done;
};

inline constexpr std::size_t kMaxTraceMessage = 32768;

}  // namespace rocemu::abi
