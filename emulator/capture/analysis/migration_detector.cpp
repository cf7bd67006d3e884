#include "emulator/capture/analysis/migration_detector.hpp"

namespace rocemu::analysis {

const Flow* MigrationDetector::note(const Flow& flow, const CapturedPacket& packet, bool is_first_packet) {
  if (is_armed_.size() <= flow.index) is_armed_.resize(flow.index + 1);
  const bool is_armed = !packet.headers.bth.migrated;
  if (is_armed_[flow.index] == is_armed && !is_first_packet) return nullptr;
  is_armed_[flow.index] = is_armed;

  const FlowKey qp{.destination_qp = flow.key.destination_qp, .service = flow.key.service};
  if (is_armed) {
    last_armed_[qp] = &flow;
    return nullptr;
  }
  const auto found = last_armed_.find(qp);
  if (!is_first_packet || found == last_armed_.end()) return nullptr;
  // The two ends of one connection may have the same QP number.
  return found->second->key.source != flow.key.destination ? found->second : nullptr;
}

}  // namespace rocemu::analysis
