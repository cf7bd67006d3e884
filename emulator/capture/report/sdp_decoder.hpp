// Finds the SDP message in a packet, for a listing. Only the service ID of a REQ shows that a connection
// carries SDP, so the capture must have the connection's CM exchange.
#pragma once

#include <set>

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::report {

struct DecodedSdp {
  std::string_view name;
  std::vector<wire::MadField> fields;
};

class SdpDecoder {
 public:
  /// Takes every packet in the order of the file. The flow may be null.
  std::optional<DecodedSdp> decode(const analysis::Flow* flow, const analysis::CapturedPacket& packet);

 private:
  std::optional<DecodedSdp> decode_handshake(const analysis::CapturedPacket& packet, const wire::Mad& mad);

  /// The sender and communication ID of each REQ for SDP. A REP does not repeat the service ID.
  std::set<std::pair<wire::IpAddress, wire::CommId>> requests_;
};

}  // namespace rocemu::report
