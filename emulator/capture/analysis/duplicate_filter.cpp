#include "emulator/capture/analysis/duplicate_filter.hpp"

#include <utility>

namespace rocemu::analysis {
namespace {

/// ACK timeouts in use are longer than this.
constexpr Time kLagAtOnePlace = std::chrono::milliseconds{1};
constexpr Time kLagBetweenPlaces = std::chrono::milliseconds{50};

std::uint64_t fingerprint_of(const Flow* flow, const CapturedPacket& packet) {
  const wire::TransportHeaders& headers = packet.headers;
  const auto pair = [](std::uint64_t high, std::uint32_t low) { return high << 32U | low; };
  return Hasher{}
      .add(flow != nullptr ? flow->index : HashFlowKey{}(FlowKey::of(packet)))
      .add(pair(headers.bth.psn.raw() << 8U | headers.bth.opcode.raw(),
                packet.payload_size << 16U | packet.ip_id))
      .add(pair(packet.stored_icrc, packet.computed_icrc))
      .add(pair(headers.aeth.msn << 8U | headers.aeth.syndrome.raw(), headers.reth.length))
      .hash();
}

}  // namespace

DuplicateFilter::FlowState& DuplicateFilter::state_of(const Flow* flow) {
  const std::size_t index = flow != nullptr ? flow->index + 1 : 0;
  if (states_.size() <= index) states_.resize(index + 1);
  return states_[index];
}

DuplicateFilter::Original* DuplicateFilter::find(std::uint64_t fingerprint) {
  for (std::uint64_t serial = buckets_[fingerprint % kBuckets]; serial + kRemembered > serial_;) {
    Original& original = originals_[serial % kRemembered];
    if (original.fingerprint == fingerprint) return &original;
    serial = original.previous;
  }
  return nullptr;
}

bool DuplicateFilter::is_copy_of(const Original& original, const FlowState& state,
                                 const CapturedPacket& packet) const {
  const Time lag = std::chrono::abs(packet.time - original.time);
  if (packet.capture_point != original.capture_point) return lag <= kLagBetweenPlaces;
  if (lag > kLagAtOnePlace) return false;
  // All CNPs of a flow are identical, so a repeat alone proves nothing.
  if (packet.opcode().family() == wire::Family::kCnp)
    return !original.has_duplicate && (has_seen_duplicates_ || lag == Time{});
  // Duplicates come straight behind their originals, or else lag behind in the same order.
  const bool keeps_step =
      original.ordinal == state.originals || original.ordinal == state.last_duplicated + 1;
  return keeps_step && original.frame > state.retry_trigger_frame;
}

bool DuplicateFilter::is_duplicate(const Flow* flow, const CapturedPacket& packet) {
  FlowState& state = state_of(flow);
  const std::uint64_t fingerprint = fingerprint_of(flow, packet);
  if (Original* original = find(fingerprint); original != nullptr && is_copy_of(*original, state, packet)) {
    state.last_duplicated = original->ordinal;
    return has_seen_duplicates_ = original->has_duplicate = true;
  }
  ++serial_;
  originals_[serial_ % kRemembered] = {.fingerprint = fingerprint,
                                       .frame = packet.frame,
                                       .time = packet.time,
                                       .ordinal = ++state.originals,
                                       .previous = std::exchange(buckets_[fingerprint % kBuckets], serial_),
                                       .capture_point = packet.capture_point};
  return false;
}

}  // namespace rocemu::analysis
