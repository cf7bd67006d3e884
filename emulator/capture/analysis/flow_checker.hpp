// The interface through which the analyser has one flow's requests checked, with the responses to them.
#pragma once

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/observer.hpp"

namespace rocemu::analysis {

/// What the checkers of all flows share.
struct AnalysisContext {
  Findings& findings;
  std::vector<Observer*> observers;
  /// Totals over all flows. Each checker keeps fewer requests when these grow large.
  std::size_t logged_requests = 0;
  std::size_t held_requests = 0;
  /// The capture is known to miss packets that the peers had, so their absence proves nothing.
  bool misses_packets = false;

  template <typename... Parameters, typename... Arguments>
  void notify(void (Observer::*event)(Parameters...), const Arguments&... arguments) const {
    for (Observer* observer : observers) (observer->*event)(arguments...);
  }
};

class FlowChecker {
 public:
  virtual ~FlowChecker() = default;

  virtual PacketAnnotation on_request(const CapturedPacket& request) = 0;
  /// Takes a request with a bad ICRC, any of whose fields may be wrong.
  virtual void on_damaged_request(const CapturedPacket& /*request*/) {}
  virtual PacketAnnotation on_response(const CapturedPacket& /*response*/) { return {}; }
  /// The request that took this PSN, or null if it is not known.
  virtual const LoggedRequest* request_at(wire::Psn /*psn*/) const { return nullptr; }
  /// `end` is the time of the capture's last frame.
  virtual void finish(Time end) = 0;
};

/// "PSN 0x000001 is", or "PSNs 0x000001 to 0x000003 are".
inline std::string psns_are(wire::Psn first, PsnPosition count) {
  if (count == 1) return fmt::format("PSN {} is", first);
  return fmt::format("PSNs {} to {} are", first, first + static_cast<std::uint64_t>(count - 1));
}

/// The position nearest to `near` that has this PSN, where position 0 has `origin`.
constexpr PsnPosition position_of(wire::Psn psn, wire::Psn origin, PsnPosition near) {
  const wire::Psn reference = origin + static_cast<std::uint64_t>(near);
  return psn.is_behind(reference) ? near - reference.since(psn) : near + psn.since(reference);
}

}  // namespace rocemu::analysis
