// Sorts packets into flows, and starts a new flow when a later connection reuses a QP number.
//
// It runs ahead of the checkers, so that a flow's partner and MTU are known by the time that its first packet
// is checked.
#pragma once

#include <memory>

#include "emulator/capture/analysis/cm_tracker.hpp"
#include "emulator/capture/analysis/migration_detector.hpp"
#include "emulator/capture/analysis/pairing.hpp"
#include "emulator/capture/analysis/qpn_reuse_detector.hpp"

namespace rocemu::analysis {

class FlowClassifier {
 public:
  FlowClassifier(const AnalysisOptions& options, Findings& findings) : cm_{options, findings} {}

  /// Takes each undamaged packet in order, and returns its flow. Later packets may still show that the packet
  /// belongs to that flow's successor.
  Flow& note(const CapturedPacket& packet);
  /// Finds the flow of a packet whose headers cannot be trusted to create one. Null if there is none.
  Flow* find(const CapturedPacket& packet) const;
  /// Chooses the flow's partner from the evidence so far, because its checker cannot wait any longer.
  void settle_partner(Flow& flow) { pairing_.decide(flow); }
  void finish();

  const std::deque<Flow>& flows() const { return flows_; }
  const Pairing& pairing() const { return pairing_; }
  const CmTracker& cm() const { return cm_; }

 private:
  /// The PSNs of a flow's requests, or of its responses.
  struct PsnTrack {
    std::uint64_t length = 0;
    wire::Psn last;
    /// The most PSNs that one of the flow's reads may take. Any step can be longer by that much.
    std::uint32_t max_read_span = 0;
    /// A packet whose PSN is far from the last, without its payload. If more packets follow on from it, it
    /// has started a new connection.
    std::unique_ptr<CapturedPacket> outlier{};
  };

  struct FlowHistory {
    PsnTrack requests;
    PsnTrack responses{};
    QpnReuseDetector reuse;
    Time last_time{};
    bool has_packets = false;
  };

  Flow& create(const FlowKey& key, const CapturedPacket& packet);
  /// Tracks the packet's PSN. Returns the frame at which a new connection took over this flow's key, or zero.
  std::uint64_t follow(Flow& flow, const CapturedPacket& packet);
  void learn_from(Flow& flow, const CapturedPacket& packet);
  bool starts_over(Flow& flow, const CapturedPacket& packet);
  /// Returns the packet's flow, which is a successor if the packet shows a new connection.
  Flow& detect_reuse(Flow& flow, const CapturedPacket& packet);
  Flow& restart(Flow& responses, const CapturedPacket& response, QpnReuseDetector::Restart first);
  void detect_migration(Flow& flow, const CapturedPacket& packet);
  /// Creates a flow that has this key from `frame` on.
  Flow& replace(const FlowKey& key, const CapturedPacket& packet, std::uint64_t frame);
  Flow& take_over(Flow& flow, const CapturedPacket& packet, std::uint64_t frame);
  void connect(const CapturedCmSession& session, const CapturedPacket& reply);

  std::deque<Flow> flows_;
  /// Indexed by `Flow::index`.
  std::deque<FlowHistory> histories_;
  std::unordered_map<FlowKey, Flow*, HashFlowKey> latest_;
  Flow* last_ = nullptr;
  CmTracker cm_;
  Pairing pairing_;
  MigrationDetector migrations_;
};

}  // namespace rocemu::analysis
