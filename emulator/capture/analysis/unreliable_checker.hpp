// Checks a UC or UD flow, where nothing is acknowledged or sent again.
#pragma once

#include "emulator/capture/analysis/message_tracker.hpp"

namespace rocemu::analysis {

class UnreliableChecker final : public FlowChecker {
 public:
  UnreliableChecker(Flow& flow, AnalysisContext& context)
      : flow_{flow}, findings_{context.findings}, messages_{flow, context} {}

  PacketAnnotation on_request(const CapturedPacket& request) override;
  void finish(Time /*end*/) override { messages_.lose_track(); }

 private:
  void report_break(const CapturedPacket& request, PsnPosition position);

  Flow& flow_;
  Findings& findings_;
  MessageTracker messages_;
  std::optional<wire::Psn> origin_;
  PsnPosition next_ = 0;
  PsnPosition high_ = 0;
  Mtu mtu_;
};

}  // namespace rocemu::analysis
