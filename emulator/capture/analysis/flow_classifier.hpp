// Sorts packets into flows. It runs ahead of the analysis, so that a flow's partner and MTU are known by the
// time that its first packet is judged, even in a stream that can be read only once.
#pragma once

#include <memory>

#include "emulator/capture/analysis/cm_tracker.hpp"
#include "emulator/capture/analysis/migration_detector.hpp"
#include "emulator/capture/analysis/pairing.hpp"
#include "emulator/capture/analysis/qpn_reuse_detector.hpp"

namespace rocemu::analysis {

class Survey {
 public:
  Survey(const AnalysisOptions& scope, Findings& findings) : cm_{scope, findings} {}

  /// For each sound packet, in order. Later packets may show that it belongs to the flow's successor.
  Flow& note(const CapturedPacket& packet);
  /// For a packet whose headers cannot be trusted to make a flow.
  Flow* find(const CapturedPacket& packet) const;
  /// The analysis cannot go on in this flow without its partner, if it has one.
  void settle_partner(Flow& flow) { pairing_.decide(flow); }
  void finish();

  const std::deque<Flow>& flows() const { return flows_; }
  const Pairing& pairing() const { return pairing_; }
  const CmLog& cm() const { return cm_; }

 private:
  /// The PSNs of a flow's requests, or of its responses.
  struct Trail {
    std::uint64_t length = 0;
    wire::Psn last;
    /// The most PSNs that one of its reads may take, by which any step can be longer.
    std::uint32_t reach = 0;
    /// A packet with a PSN far from the last, less its payload. It is a fault if it stays alone, and
    /// otherwise starts a new connection.
    std::unique_ptr<CapturedPacket> stray{};
  };

  struct Trails {
    Trail requests;
    Trail responses{};
    ReuseWatch reuse;
    Time last_time{};
    bool has_packets = false;
  };

  Flow& create(const FlowKey& key, const CapturedPacket& packet);
  /// Gives the frame at which a new connection took over this flow's key, or zero.
  std::uint64_t follow(Flow& flow, const CapturedPacket& packet);
  void learn_from(Flow& flow, const CapturedPacket& packet);
  bool starts_over(Flow& flow, const CapturedPacket& packet);
  /// Gives the flow that the packet belongs to, which is a successor if it shows a new connection.
  Flow& watch_for_reuse(Flow& flow, const CapturedPacket& packet);
  Flow& restart(Flow& responses, const CapturedPacket& response, ReuseWatch::Restart first);
  void watch_for_migration(Flow& flow, const CapturedPacket& packet);
  /// A new flow with this key, from that frame on.
  Flow& replace(const FlowKey& key, const CapturedPacket& packet, std::uint64_t frame);
  Flow& take_over(Flow& flow, const CapturedPacket& packet, std::uint64_t frame);
  void connect(const CmExchange& exchange, const CapturedPacket& reply);

  std::deque<Flow> flows_;
  /// By the flows' indices.
  std::deque<Trails> trails_;
  std::unordered_map<FlowKey, Flow*, HashFlowKey> latest_;
  Flow* last_ = nullptr;
  CmLog cm_;
  Pairing pairing_;
  MigrationDetector migrations_;
};

}  // namespace rocemu::analysis
