// Follows the CM's messages in a capture, from REQ to DREP and from SIDR_REQ to SIDR_REP. They name a
// connection's QPs, first PSNs and MTU, which otherwise have to be inferred.
#pragma once

#include <map>
#include <utility>

#include "emulator/capture/analysis/analysis_options.hpp"
#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

/// The packet's CM message. Nothing for another kind of packet, or if the capture has too little of it.
/// Fields that the capture has cut off are zero.
std::optional<wire::Mad> cm_message_in(const CapturedPacket& packet);

/// The CM messages of one connection, or of one SIDR request.
struct CapturedCmSession {
  struct Transmissions : Occurrences {
    Time last_time{};
  };

  /// The flow that carried the REQ.
  const Flow* flow = nullptr;
  std::uint64_t transaction = 0;
  std::uint64_t service_id = 0;
  wire::CmTransport transport{};
  std::uint32_t mtu = 0;
  Time ack_timeout{};
  std::uint8_t retry_count = 0;
  // "Active" is the side that sent the REQ. Each side's first PSN is chosen by the other.
  wire::Qpn active_qp{};
  wire::Qpn passive_qp{};
  /// The passive side's communication ID, from the first REP.
  std::optional<wire::CommId> passive_id;
  /// A stale copy of the REQ has been answered too, and it is open which REP the active side takes.
  bool has_two_replies = false;
  wire::Psn active_psn;
  wire::Psn passive_psn;
  /// Indexed by the message's alternative in `wire::CmMessage`.
  std::array<Transmissions, std::variant_size_v<wire::CmMessage>> messages{};

  template <typename Message>
  const Transmissions& transmissions() const {
    return messages.at(wire::CmMessage{Message{}}.index());
  }
  /// "TCP port 7174", or the service ID.
  std::string service() const;
  /// Whether the message repeats the REQ or SIDR_REQ that began this session. Its communication ID does not
  /// tell, because IDs are reused.
  bool began_with(const Flow& carrier, const wire::Mad& mad) const;
  bool has_qp(wire::Qpn qpn) const { return active_qp == qpn || passive_qp == qpn; }
};

class CmTracker {
 public:
  CmTracker(const AnalysisOptions& options, Findings& findings) : options_{options}, findings_{findings} {}

  /// Returns the session if this message is a REP that names a new QP for it, and otherwise null.
  CapturedCmSession* note(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad);
  /// The session of a message, or null if the capture lacks its start.
  CapturedCmSession* find(const CapturedPacket& packet, const wire::Mad& mad) const;
  bool is_in_scope(const CapturedCmSession* session) const;
  /// Reports each REQ, DREQ and SIDR_REQ that was never answered.
  void finish();

 private:
  /// The active side's address and communication ID.
  using Key = std::pair<wire::IpAddress, wire::CommId>;

  CapturedCmSession& open(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad);
  void report_rejection(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad,
                        const CapturedCmSession* session);

  const AnalysisOptions& options_;
  Findings& findings_;
  std::deque<CapturedCmSession> sessions_;
  std::map<Key, CapturedCmSession*> by_active_side_;
};

}  // namespace rocemu::analysis
