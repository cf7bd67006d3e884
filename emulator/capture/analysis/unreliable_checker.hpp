// UC and UD, where nothing is answered or sent again.
#pragma once

#include "emulator/capture/analysis/message_tracker.hpp"

namespace rocemu::analysis {

class UnreliableChannel final : public Channel {
 public:
  UnreliableChannel(Flow& flow, Surroundings& surroundings)
      : flow_{flow}, findings_{surroundings.findings}, messages_{flow, surroundings} {}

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
