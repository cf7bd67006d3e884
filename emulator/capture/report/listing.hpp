// Prints each packet, or each rebuilt message, as the analysis reaches it.
#pragma once

#include "emulator/capture/report/report.hpp"
#include "emulator/capture/report/sdp_decoder.hpp"

namespace rocemu::report {

class Listing final : public analysis::Observer {
 public:
  enum class Subject : std::uint8_t { kPackets, kMessages };

  /// It prints to `json` if that is not null.
  Listing(Subject subject, const analysis::Totals& totals, std::ostream& text, JsonWriter* json);

  /// SDP's headers lie in the payload.
  bool needs_payload() const override { return subject_ == Subject::kPackets; }
  void on_packet(const analysis::Flow* flow, const analysis::CapturedPacket& packet,
                 const analysis::PacketAnnotation& annotation) override;
  void on_message(const analysis::Flow& flow, const analysis::RdmaMessage& message) override;

 private:
  Subject subject_;
  const analysis::Totals& totals_;
  std::ostream& text_;
  JsonWriter* json_;
  SdpDecoder sdp_;
};

}  // namespace rocemu::report
