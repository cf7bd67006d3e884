// The counters of ports and QPs. Every frame that is not acted on is counted under its reason.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rocemu::transport {

enum class Counter : std::uint8_t {
  kSentPackets,
  kSentBytes,
  kReceivedPackets,
  kReceivedBytes,
  kCompletedSends,
  kCompletedReceives,
  kWritesServed,
  kReadsServed,
  kAtomicsServed,
  kFlushesServed,
  kAtomicWritesServed,
  kRetransmittedPackets,
  kDuplicateRequests,
  kOutOfSequenceRequests,
  kSequenceNaksReceived,
  kImplicitNaks,
  kAckTimeouts,
  kLossProbes,
  kRnrNaksSent,
  kRnrNaksReceived,
  kRetriesExceeded,
  kRnrRetriesExceeded,
  kQpFailures,
  kPathMigrations,
  kMarkedPackets,
  kCnpsSent,
  kCnpsHandled,
  kCnpsIgnored,
  // From here to the first drop, only ports have the counter.
  kAcceptedBadIcrc,
  kCqOverruns,
  kLostEvents,
  kLinkDowned,
  kCaptureGaps,
  kTraceGaps,
  kQueueMarks,
  kMulticastPackets,
  kRawFramesSent,
  kRawFramesReceived,
  kTsoSegments,
  // One for each kind of message, in the order of `wire::CmMessage`.
  kCmSentRequests,
  kCmSentMras,
  kCmSentRejects,
  kCmSentReplies,
  kCmSentReadyToUse,
  kCmSentDisconnectRequests,
  kCmSentDisconnectReplies,
  kCmSentSidrRequests,
  kCmSentSidrReplies,
  kCmReceivedRequests,
  kCmReceivedMras,
  kCmReceivedRejects,
  kCmReceivedReplies,
  kCmReceivedReadyToUse,
  kCmReceivedDisconnectRequests,
  kCmReceivedDisconnectReplies,
  kCmReceivedSidrRequests,
  kCmReceivedSidrReplies,
  kCmRetries,
  kCmDuplicates,
  kCmTimeouts,
  kCmStaleConnections,
  kDropNotRoce,
  kDropTruncated,
  kDropBadIpHeader,
  kDropBadIpChecksum,
  kDropFragment,
  kDropBadLength,
  kDropBadVersion,
  kDropBadIcrc,
  kDropWrongMac,
  kDropWrongVlan,
  kDropWrongIp,
  kDropUnknownQp,
  kDropWrongTransport,
  kDropQpState,
  kDropWrongPeer,
  kDropWrongPort,
  kDropBadMigration,
  kDropBadPkey,
  kDropBadQkey,
  kDropStaleResponse,
  kDropOutOfSequenceResponse,
  kDropForgottenDuplicate,
  kDropNoReceive,
  kDropInvalidRequest,
  kDropAccessDenied,
  kDropReceiveError,
  kDropNotJoined,
  kDropDeviceRemoved,
  kDropBadMad,
  kDropCmUnexpected,
  kDropCmBacklogFull,
  kDropCmOutboxFull,
  kDropNoFlowRule,
  kDropByFlowRule,
  kDropByRule,
  kDropQueueFull,
  kDropLinkDown,
  kDropNoNeighbour,
  kDropTooLarge,
  kDropMissed,
  kDropUnsent,
};

inline constexpr std::size_t kCounterCount = static_cast<std::size_t>(Counter::kDropUnsent) + 1;

constexpr bool is_drop(Counter counter) { return counter >= Counter::kDropNotRoce; }

/// The name in reports: that of a Linux device's counter, where one means the same.
std::string_view describe(Counter counter);

class Counters {
 public:
  void add(Counter counter, std::uint64_t amount = 1) {
    values_[static_cast<std::size_t>(counter)] += amount;
  }
  std::uint64_t operator[](Counter counter) const { return values_[static_cast<std::size_t>(counter)]; }
  bool operator==(const Counters&) const = default;
  Counters& operator+=(const Counters& more) {
    for (std::size_t index = 0; index < kCounterCount; ++index) values_[index] += more.values_[index];
    return *this;
  }

 private:
  std::array<std::uint64_t, kCounterCount> values_{};
};

/// One QP's counters. There can be very many QPs, so those that only ports have take no room.
class QpCounters {
 public:
  static constexpr bool has(Counter counter) { return counter < kFirstOfPorts || is_drop(counter); }

  /// The counter must be one that QPs have.
  void add(Counter counter, std::uint64_t amount = 1) { values_[index_of(counter)] += amount; }
  std::uint64_t operator[](Counter counter) const { return has(counter) ? values_[index_of(counter)] : 0; }

 private:
  static constexpr Counter kFirstOfPorts = Counter::kAcceptedBadIcrc;
  static constexpr std::size_t kLeftOut =
      static_cast<std::size_t>(Counter::kDropNotRoce) - static_cast<std::size_t>(kFirstOfPorts);

  static constexpr std::size_t index_of(Counter counter) {
    return static_cast<std::size_t>(counter) - (is_drop(counter) ? kLeftOut : 0);
  }

  std::array<std::uint64_t, kCounterCount - kLeftOut> values_{};
};

}  // namespace rocemu::transport
