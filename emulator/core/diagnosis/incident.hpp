// One thing that has gone wrong, with all that is known about it.
#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/abi/qp.hpp"
#include "emulator/core/transport/packet_history.hpp"
#include "wire/address.hpp"

namespace rocemu::diagnosis {

/// The names that `describe` gives these causes are a public interface.
enum class Cause : std::uint8_t {
  kWrongQpNumber,
  kWrongGid,
  kNoNeighbour,
  kPsnMismatch,
  kMtuMismatch,
  kPeerNotReady,
  kNoReceive,
  kBadKey,
  kBadRange,
  kMissingRight,
  kQkeyMismatch,
  kPkeyMismatch,
  kBadIcrc,
  kLoss,
  kLinkDown,
  kPeerGone,
  kPeerFailed,
  kNoAnswer,
  kRemoteAccess,
  kInvalidRequest,
  kReceiveTooSmall,
  kBadWork,
  kBadResponse,
  kFatalEvent,
  kInjected,
  kRejected,
  kRefused,
  kVlanMismatch,
  kBadPacket,
};

constexpr std::string_view describe(Cause cause) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"wrong-qp-number",   "wrong-gid",     "no-neighbour",  "psn-mismatch",  "mtu-mismatch",
       "peer-not-ready",    "no-receive",    "bad-key",       "bad-range",     "missing-right",
       "qkey-mismatch",     "pkey-mismatch", "bad-icrc",      "loss",          "link-down",
       "peer-gone",         "peer-failed",   "no-answer",     "remote-access", "invalid-request",
       "receive-too-small", "bad-work",      "bad-response",  "fatal-event",   "injected",
       "rejected",          "refused",       "vlan-mismatch", "bad-packet"});
  static_assert(kNames.size() == static_cast<std::size_t>(Cause::kBadPacket) + 1);
  return kNames.at(static_cast<std::size_t>(cause));
}

struct Verdict {
  Cause cause{};
  /// One sentence, with neither a capital nor a full stop.
  std::string explanation;
  /// The peer's own account of the problem, if the peer is in this daemon.
  std::string peer_reason{};
};

template <typename... Arguments>
Verdict blame(Cause cause, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  return {cause, fmt::format(text, std::forward<Arguments>(arguments)...)};
}

/// Such as "1 packet" and "3 packets".
inline std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

struct Incident {
  enum class Kind : std::uint8_t {
    /// A QP has failed, or was refused a change of state.
    kFailure,
    /// A QP is still trying.
    kStall,
    /// A port has dropped packets, and no program of this daemon is told so.
    kDrops,
    /// An attempt to connect through rdma_cm has failed.
    kConnection,
    /// A port has changed under a QP, so that some or all of its packets can no longer pass.
    kPath,
  };

  Kind kind{};
  Verdict verdict;
  std::string device;
  /// Zero if the incident concerns no QP.
  wire::Qpn qpn{};
  std::optional<abi::QpType> type{};
  wire::IpAddress peer{};
  wire::Qpn peer_qpn{};
  /// What was tried, and the status or event that came of it. Either may be empty.
  std::string operation{};
  std::string status{};
  std::optional<wire::Psn> psn{};
  std::uint64_t attempts = 0;
  std::optional<transport::PacketHistory::Entry> last_reply{};
  std::vector<transport::PacketHistory::Entry> packets{};
  /// On the same clock as the times in `packets`.
  Time time{};
  /// The program expects the incident, or may not be harmed by it, so `run` does not print it.
  bool is_orderly = false;
  /// The QP has entered ERR or SQE, which a refused change of state does not do.
  bool has_stopped_qp = false;
  /// The QP has stopped because it rejected a request of its peer.
  bool has_sent_nak = false;
  /// A stall or a lost path is over, because the program has exited or has given the QP up.
  bool has_ended = false;
};

constexpr std::string_view describe(Incident::Kind kind) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"failure", "stall", "drops", "connection", "path"});
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace rocemu::diagnosis
