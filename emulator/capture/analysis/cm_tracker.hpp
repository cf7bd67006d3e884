// The connection manager's exchanges in a capture.
#pragma once

#include <map>

#include "emulator/capture/analysis/analysis_options.hpp"
#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

/// Nothing for another kind of packet, or if the capture has too little of it. What it has cut off is zero.
std::optional<wire::Mad> cm_message_in(const CapturedPacket& packet);

struct CmExchange {
  struct Sendings : Occurrences {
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
  /// From the first REP.
  std::optional<wire::CommId> passive_id;
  /// A stale copy of the REQ has been answered too, and it is open which REP the active side takes.
  bool has_two_replies = false;
  wire::Psn active_psn;
  wire::Psn passive_psn;
  /// By the index of the message in `wire::CmMessage`.
  std::array<Sendings, std::variant_size_v<wire::CmMessage>> messages{};

  template <typename Message>
  const Sendings& sendings() const {
    return messages.at(wire::CmMessage{Message{}}.index());
  }
  /// "TCP port 7174", or the service ID.
  std::string service() const;
  /// Whether the message repeats the REQ or SIDR_REQ that began this. Ids are free for reuse after an
  /// exchange.
  bool began_with(const Flow& carrier, const wire::Mad& mad) const;
  bool has_qp(wire::Qpn qpn) const { return active_qp == qpn || passive_qp == qpn; }
};

class CmLog {
 public:
  CmLog(const AnalysisOptions& scope, Findings& findings) : scope_{scope}, findings_{findings} {}

  /// Gives the exchange if this message is a REP that names a new QP for it.
  CmExchange* note(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad);
  /// Null if the capture lacks its start.
  CmExchange* find(const CapturedPacket& packet, const wire::Mad& mad) const;
  bool is_in_scope(const CmExchange* exchange) const;
  /// Reports what was never answered.
  void finish();

 private:
  /// The active side's address and id.
  using Key = std::pair<wire::IpAddress, wire::CommId>;

  CmExchange& open(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad);
  void report_refusal(const Flow& flow, const CapturedPacket& packet, const wire::Mad& mad,
                      const CmExchange* exchange);

  const AnalysisOptions& scope_;
  Findings& findings_;
  std::deque<CmExchange> exchanges_;
  std::map<Key, CmExchange*> by_active_side_;
};

}  // namespace rocemu::analysis
