// One thing that has gone wrong, with all that is known about it.
#pragma once

#include <string>
#include <vector>

#include "emulator/abi/qp.hpp"
#include "emulator/transport/packet_history.hpp"
#include "wire/address.hpp"

namespace rocemu::diagnosis {

/// The names of these are a public interface.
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
};

constexpr std::string_view describe(Cause cause) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"wrong-qp-number",   "wrong-gid",     "no-neighbour", "psn-mismatch",  "mtu-mismatch",
       "peer-not-ready",    "no-receive",    "bad-key",      "bad-range",     "missing-right",
       "qkey-mismatch",     "pkey-mismatch", "bad-icrc",     "loss",          "link-down",
       "peer-gone",         "peer-failed",   "no-answer",    "remote-access", "invalid-request",
       "receive-too-small", "bad-work",      "bad-response", "fatal-event",   "injected",
       "rejected",          "refused"});
  static_assert(kNames.size() == static_cast<std::size_t>(Cause::kRefused) + 1);
  return kNames.at(static_cast<std::size_t>(cause));
}

struct Verdict {
  Cause cause{};
  /// One sentence, with neither a capital nor a full stop.
  std::string explanation;
  /// What the peer has said to itself, where it is ours.
  std::string peer_reason{};
};

struct Incident {
  enum class Kind : std::uint8_t {
    /// A QP has failed, or was refused a change of state.
    kFailure,
    /// A QP is still trying.
    kStall,
    /// Packets of UC or UD, whose loss no program is told of.
    kDrops,
    /// Of rdma_cm.
    kConnection,
  };

  Kind kind{};
  Verdict verdict;
  std::string device;
  /// Zero where there is none.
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
  /// On the same clock as those.
  Time time{};
  /// The peer was already disconnecting, so this is no news to the program.
  bool is_orderly = false;
  /// The QP has entered ERR or SQE, which a refused change of state does not do.
  bool has_stopped_qp = false;
  /// Of a stall: the program has gone, or has given the QP up.
  bool has_ended = false;
};

constexpr std::string_view describe(Incident::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"failure", "stall", "drops", "connection"});
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace rocemu::diagnosis
