// Notices automatic path migration. A QP whose alternate path is armed sends with MigReq clear. After it has
// migrated, the same QP number appears between other addresses, with MigReq set.
#pragma once

#include <unordered_map>
#include <vector>

#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::analysis {

class MigrationDetector {
 public:
  /// Takes each packet of a connected flow. For the flow's first packet, returns the armed flow that it may
  /// have migrated from, whose PSNs it must then continue. Otherwise returns null.
  const Flow* note(const Flow& flow, const CapturedPacket& packet, bool is_first_packet);

 private:
  /// Whether each flow's last packet had MigReq clear, by the flow's index.
  std::vector<bool> is_armed_;
  /// The last flow to clear MigReq, by its key without the addresses.
  std::unordered_map<FlowKey, const Flow*, HashFlowKey> last_armed_;
};

}  // namespace rocemu::analysis
